// The tile of a grouped product that a workgroup owns. With OUTER, the groups divide the sum, and each has a result of
// its own. Otherwise they divide the result's rows, and each has a matrix of its own. Then group g's tiles are numbered
// from start / height + g, which leaves room for them all with no table, at the price of a few idle workgroups.
//
// `offsets` says where each group's rows end. The rows after the last group count as one more, whose results are zero.

// Ends that fall, or pass `params.rows`, never lead outside a tensor.
fn start_of(group: u32) -> u32 {
    let stored = min(u32(load_offsets(clamp(group, 1u, params.num_groups) - 1u)), params.rows);
    return select(select(stored, params.rows, group > params.num_groups), 0u, group == 0u);
}

// The last group whose first row of tiles is at or before `place`.
fn group_at(place: u32, height: u32) -> u32 {
    var found = 0u;
    for (var step = 1u << firstLeadingBit(params.num_groups); step > 0u; step >>= 1u) {
        let next = found + step;
        if (next <= params.num_groups && start_of(next) / height + next <= place) { found = next; }
    }
    return found;
}

struct Tile { group: u32, row: u32, column: u32, row_end: u32, begin: u32, end: u32 }
var<private> row_end: u32;

fn tile_of(index: u32, height: u32, width: u32) -> Tile {
    let columns = (params.n + width - 1u) / width;
    let place = index / columns;
    let column = index % columns * width;
{% if OUTER %}
    let rows = (params.m + height - 1u) / height;
    let begin = start_of(place / rows);
    let tile = Tile(place / rows, place % rows * height, column, params.m, begin, max(begin, start_of(place / rows + 1u)));
{% else %}
    let group = group_at(place, height);
    let row = start_of(group) + (place - group - start_of(group) / height) * height;
    let busy = group < params.num_groups && row < start_of(group + 1u);
    let tile = Tile(group, row, column, start_of(group + 1u), 0u, select(0u, params.k, busy));
{% endif %}
    row_end = tile.row_end;
    return tile;
}

// The group whose matrix a tile reads.
fn matrix_of(tile: Tile) -> u32 { return {{ "0u" if OUTER else "min(tile.group, params.num_groups - 1u)" }}; }

fn result_at(group: u32, row: u32, column: u32) -> u32 { return {{ "(group * params.m + row)" if OUTER else "row" }} * params.n + column; }
