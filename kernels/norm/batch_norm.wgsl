// Batch normalisation in one launch. The input is seen as [batch, width], and cut into strips of WIDE loads with no regard
// for channels, so loads and stores are whole and aligned whatever the size of a plane. A workgroup holds a tile: one of
// a strip's `params.pieces` pieces. An invocation's items lie down the batch, so each of its columns stays in one channel.
//
// A tile posts a note for each channel that it touches, in place `channel % PLACES`, and collects those of every strip
// that touches one of them. There are enough places to keep those strips' other channels apart from its own.
//
// Tiles of the largest channels have more than ITEMS items an invocation, so that several teams fit on the chip. Their
// first AGAIN items are not held but read again, from the cache, ROUND at a time. `params.again` is the same number, in a
// form that keeps a compiler from unrolling the rounds.
{% from "common/board.wgsl" import COLUMNS with context %}
{% from "common/team.wgsl" import notes_of_moments with context %}
{% include "common/vector.wgsl" %}
{% set DOWN = THREADS // WIDE %}
{% set TURNS = AGAIN + ITEMS %}
{{ notes_of_moments() }}
const STRIP = {{ WIDE * V }}u;
const DOWN = {{ DOWN }}u;
const PLACES = {{ COLUMNS }}u;
var<workgroup> means: array<Vec, WORKGROUP>;
var<workgroup> spreads: array<Vec, WORKGROUP>;
var<workgroup> affine: array<vec2<f32>, PLACES>;

{% include "norm/plane.wgsl" %}

struct Tile { left: u32, right: u32, top: u32, bottom: u32 }

// A piece has TURNS turns of DOWN images, or one fewer if it is among the first `params.shorter`.
fn top_of(piece: u32) -> u32 { return (piece * {{ TURNS }}u - min(piece, params.shorter)) * DOWN; }

fn tile_of(group: u32) -> Tile {
    let strip = group / params.pieces;
    let piece = group - strip * params.pieces;
    return Tile(strip * STRIP, min(strip * STRIP + STRIP, params.width), top_of(piece), min(top_of(piece + 1u), params.batch));
}

// Whether the invocations `down` rows into a tile have their last item.
fn has_last(tile: Tile, down: u32) -> bool { return tile.top + down + {{ (TURNS - 1) * DOWN }}u < tile.bottom; }

// The tile's channel that has this invocation's place. It may have none, and then gets a channel beyond its last.
fn channel_of(tile: Tile, lane: u32) -> u32 {
    let first = tile.left / plane();
    return first + (lane + PLACES - first % PLACES) % PLACES;
}

// How many values the invocation `other` has in each of its columns, or 0 outside the `size` columns from `begin` on.
fn seen_in(tile: Tile, other: u32, begin: u32, size: u32) -> Vec {
    let down = other / {{ WIDE }}u;
    let column = other % {{ WIDE }}u * V{{ " + vec4(0u, 1u, 2u, 3u)" if V == 4 else "" }};
    let seen = select(0.0, {{ TURNS - 1 }}.0 + f32(has_last(tile, down)), down < DOWN);
    return seen * Vec(column - begin < {{ "vec4(size)" if V == 4 else "size" }});
}

// An invocation's share of the columns that its channel has in the tile.
fn note_for(tile: Tile, lane: u32) -> Note {
    let start = channel_of(tile, lane) * plane();
    let begin = clamp(start, tile.left, tile.right) - tile.left;
    let size = min(start + plane(), tile.right) - tile.left - begin;
{% if COLUMNS <= 4 and (DOWN == 1 or V == 1) %}
    // One channel has most of the columns. Loading them all at once, and masking, shortens the whole team's wait.
    let pivot = select(0.0, part(means[min(begin, STRIP - 1u) / V], begin % V), size > 0u);
    var count = Vec();
    var gaps = Vec();
  {% for i in range(COLUMNS) %}
    let at{{ i }} = lane / PLACES + {{ i * LANES }}u;
    let seen{{ i }} = seen_in(tile, at{{ i }}, begin, size);
    let gap{{ i }} = select(Vec(), means[at{{ i }}] - pivot, seen{{ i }} > Vec());
    count += seen{{ i }};
    gaps += seen{{ i }} * gap{{ i }};
  {% endfor %}
    let off = total(gaps) / max(total(count), 1.0);
    var spread = Vec();
  {% for i in range(COLUMNS) %}
    spread += select(Vec(), spreads[at{{ i }}] + seen{{ i }} * (gap{{ i }} - off) * (gap{{ i }} - off), seen{{ i }} > Vec());
  {% endfor %}
    return Note(total(count), pivot + off, total(spread));
{% else %}
    var note = Note();
    var pivot = 0.0;
    for (var i = lane / PLACES; i < size * DOWN; i += {{ LANES }}u) {
        let down = i % DOWN;
        let at = down * STRIP + begin + i / DOWN;
        let seen = {{ TURNS - 1 }}.0 + f32(has_last(tile, down));
        let mean = part(means[at / V], at % V);
        pivot = select(pivot, mean, note.x == 0.0);
        let gap = mean - pivot;
        note += Note(seen, seen * gap, part(spreads[at / V], at % V) + seen * gap * gap);
    }
    let off = note.y / max(note.x, 1.0);
    return Note(note.x, pivot + off, abs(note.z - off * note.y));
{% endif %}
}

// Moves a running mean, and the sum of squared distances from it, by a value that has this share in them.
fn take(value: Vec, share: f32, mean: ptr<function, Vec>, spread: ptr<function, Vec>) {
    let gap = value - *mean;
    *mean += gap * share;
    *spread += gap * (value - *mean);
}

fn run(group: u32, lane: u32) {
    let own = tile_of(group);
    let first = own.left / plane() * plane() / STRIP * params.pieces;
    let count = ((((own.right - 1u) / plane() + 1u) * plane() - 1u) / STRIP + 1u) * params.pieces - first;
    let across = lane % {{ WIDE }}u * V;
    let down = min(lane / {{ WIDE }}u, DOWN - 1u);  // spare invocations repeat loads, and store nothing
    let step = DOWN * params.width;
    var values: array<Vec, {{ ITEMS }}>;
    let channel = channel_of(own, lane);
    if (lane < PLACES) {
        let present = min(channel, (own.right - 1u) / plane());
        affine[lane] = vec2({{ "load_weight(present)" if weight else "1.0" }}, {{ "load_bias(present)" if bias else "0.0" }});
    }
    for (var task = group - first; task != DONE;) {
        let tile = tile_of(first + task);
        let start = (tile.top + down) * params.width + min(tile.left + across, params.width - V);
        let last = has_last(tile, down);
        var mean = Vec();
        var spread = Vec();
{% for item in range(ITEMS) %}
        {{ "if (last) " if loop.last else "" }}{ values[{{ item }}] = load_input(start + {{ AGAIN + item }}u * step); }
{% endfor %}
{% if AGAIN %}
        for (var turn = 0u; turn < params.again; turn += {{ ROUND }}u) {
  {% for item in range(ROUND) %}
            let x{{ item }} = load_input(start + (turn + {{ item }}u) * step);
  {% endfor %}
  {% for item in range(ROUND) %}
            take(x{{ item }}, 1.0 / f32(turn + {{ item + 1 }}u), &mean, &spread);
  {% endfor %}
        }
{% endif %}
{% for item in range(ITEMS) %}
        {{ "if (last) " if loop.last else "" }}{ take(values[{{ item }}], {{ 1 / (AGAIN + loop.index) }}, &mean, &spread); }
{% endfor %}
        means[lane] = mean;
        spreads[lane] = spread;
        workgroupBarrier();
        post(first + task, lane, gather(note_for(tile, lane), lane));
        task = next_task(group - first, task, collect(first, count, group - first, lane));
    }

    if (lane < PLACES && own.top == 0u && own.left <= channel * plane() && channel * plane() < own.right) {
        let whole = collected(lane);
        store_centres(channel, whole.y);
        store_scales(channel, inverseSqrt(whole.z / whole.x + params.eps));
        store_variances(channel, whole.z / whole.x);
    }
    let column = own.left + across;
    if (column < own.right && lane < {{ WIDE * DOWN }}u) {
        var centre: Vec;
        var scale: Vec;
        var shift: Vec;
{% for i in range(V) %}
  {% set at = "[%d]" % i if V > 1 else "" %}
        {
            let channel = (column + {{ i }}u) / plane();
            let whole = collected(channel);
            centre{{ at }} = whole.y;
            scale{{ at }} = inverseSqrt(whole.z / whole.x + params.eps) * affine[channel % PLACES].x;
            shift{{ at }} = affine[channel % PLACES].y;
        }
{% endfor %}
        // This adds 0. A compiler that knew would keep each load's address in a register, for its store.
        let start = (own.top + down + (params.groups >> 31u)) * params.width + column;
{% if AGAIN %}
        // Backwards, as the last to be read are the likeliest to be in the cache.
        for (var turn = params.again; turn > 0u; turn -= {{ ROUND }}u) {
  {% for item in range(ROUND) %}
            let x{{ item }} = load_input(start + (turn - {{ item + 1 }}u) * step);
  {% endfor %}
  {% for item in range(ROUND) %}
            store_result(start + (turn - {{ item + 1 }}u) * step, (x{{ item }} - centre) * scale + shift);
  {% endfor %}
        }
{% endif %}
{% for item in range(ITEMS) %}
        {{ "if (has_last(own, down)) " if loop.last else "" }}{ store_result(start + {{ AGAIN + item }}u * step, (values[{{ item }}] - centre) * scale + shift); }
{% endfor %}
    }
}
