// Elements picked by index.

// @kernel embedding, index_select, gather
// The source is [outer, rows, width] and the result [outer, picks, width]. With EACH there is an index for each
// output, and otherwise one for each pick. An invocation owns V neighbouring outputs.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let line = i / params.width;
    let outer = line / params.picks;
    let row = load_index({{ "i" if EACH else "line - outer * params.picks" }});
    var value = result_t();
    if (check_index(row, params.rows)) {
        value = load_source((outer * params.rows + u32(row)) * params.width + (i - line * params.width));
    }
    store_result(i, value);
}

// @kernel flat_index
// A negative index counts from the end. One out of range is reported, and reads the first element.
fn apply() {
    let wrapped = select(index, index + i32(params.extent), index < 0 && index >= -i32(params.extent));
    result = before * i32(params.extent) + select(0, wrapped, check_index(wrapped, params.extent));
}
