// Running sums over the middle axis of [outer, length, inner], from its end if REVERSE.
alias Terms = {{ "vec4<T>" if V == 4 else "T" }};

fn place(position: u32, size: u32) -> u32 { return {{ "params.length - size - position" if REVERSE else "position" }}; }

{# Sets `before` to the sum of `own` over the earlier of a line's LANES lanes. The caller's body is given the half of
   `totals` that then holds each lane's running sum. #}
{% macro scan_lanes(own) %}
  {% set rounds = (1, 2, 4, 8, 16, 32, 64, 128) | select("lt", LANES) | list %}
  {% for reach in rounds + [0] %}
    totals[{{ loop.index0 % 2 }}][lane] = {{ own }};
    workgroupBarrier();
    {% if reach %}
    if (part >= {{ reach }}u) { {{ own }} += totals[{{ loop.index0 % 2 }}][lane - {{ reach }}u]; }
    {% endif %}
  {% endfor %}
    if (part > 0u) { before = totals[{{ rounds | length % 2 }}][lane - 1u]; }
{{ caller(rounds | length % 2) if caller is defined else "" }}
{% endmacro %}

// @kernel scan_across, scan_along
// A piece is one chunk of one of the outer blocks. These are its positions; reversed, a line's short chunk comes first.
fn span_of(piece: u32) -> vec2<u32> {
    let low = piece % params.chunks * params.chunk;
    let high = min(low + params.chunk, params.length);
    return {{ "params.length - vec2(high, low)" if REVERSE else "vec2(low, high)" }};
}

// A chunk starts from the running total of those before it, which is this row of `carried`.
fn piece_before(piece: u32) -> u32 { return piece {{ "+" if REVERSE else "-" }} 1u; }

// @kernel scan_across
// An invocation owns V neighbouring columns of a chunk, and has DEPTH loads in flight.
fn run(group: u32, lane: u32) {
    let item = (group * WORKGROUP + lane) * {{ V }}u;
    if (item >= params.count) { return; }
    let piece = item / params.inner;
    let start = piece / params.chunks * params.length * params.inner + item % params.inner;
    let span = span_of(piece);
    var sum = Terms(0);
{% if carried %}
    if (span.x > 0u) { sum = Terms(load_carried(piece_before(piece) * params.inner + item % params.inner)); }
{% endif %}
    for (var turn = span.x; turn < span.y; turn += {{ DEPTH }}u) {
{% for i in range(DEPTH) %}
        let at{{ i }} = start + place(min(turn + {{ i }}u, span.y - 1u), 1u) * params.inner;
        let x{{ i }} = Terms(load_input(at{{ i }}));
{% endfor %}
{% for i in range(DEPTH) %}
        sum += x{{ i }};
        if (turn + {{ i }}u < span.y) { store_result(at{{ i }}, sum); }
{% endfor %}
    }
}

// @kernel scan_in_step
// For columns that cannot be loaded four at a time. LANES invocations share one, and in a turn each sums DEPTH neighbours.
// A workgroup thus stores a wide, deep block at once, and few of its sectors of memory are left part written.
{% set COLUMNS = THREADS // LANES %}
var<workgroup> totals: array<array<T, WORKGROUP>, 2>;

fn run(group: u32, lane: u32) {
    let column = lane % {{ COLUMNS }}u;
    let part = lane / {{ COLUMNS }}u;
    let wanted = group * {{ COLUMNS }}u + column;
    let item = min(wanted, params.count - 1u);
    let start = item / params.inner * params.length * params.inner + item % params.inner;
    let end = select(0u, params.length, wanted == item);
    var sum = T();
    for (var turn = 0u; turn * {{ LANES * DEPTH }}u < params.length; turn++) {
        let first = (turn * {{ LANES }}u + part) * {{ DEPTH }}u;
{% for i in range(DEPTH) %}
        let x{{ i }} = T(load_input(start + place(min(first + {{ i }}u, params.length - 1u), 1u) * params.inner));
{% endfor %}
{% for i in range(DEPTH) %}
        let own{{ i }} = {{ "own%d + " % (i - 1) if i else "" }}x{{ i }};
{% endfor %}
        totals[turn % 2u][lane] = own{{ DEPTH - 1 }};
        workgroupBarrier();
        var before = sum;
{% for earlier in range(LANES) %}
        sum += totals[turn % 2u][{{ earlier * COLUMNS }}u + column];
        if (part > {{ earlier }}u) { before = sum; }
{% endfor %}
{% for i in range(DEPTH) %}
        if (first + {{ i }}u < end) { store_result(start + place(first + {{ i }}u, 1u) * params.inner, before + own{{ i }}); }
{% endfor %}
    }
}

// @kernel scan_along
// With inner = 1, LANES invocations own a chunk. A turn covers four stretches of one load a lane, and the
// four are scanned across the lanes together, as one vector.
// With `singles`, which is the result again, a chunk may start and end inside a vector.
var<workgroup> totals: array<array<vec4<T>, WORKGROUP>, 2>;
{% if singles %}

fn store_inside(at: u32, sums: Terms, inside: vec4<bool>) {
    if (inside.x && inside.w) {
        store_result(at, sums);
    } else {
  {% for i in range(4) %}
        if (inside[{{ i }}]) { store_singles(at + {{ i }}u, sums[{{ i }}]); }
  {% endfor %}
    }
}
{% endif %}

fn run(group: u32, lane: u32) {
    let piece = group * (WORKGROUP / {{ LANES }}u) + lane / {{ LANES }}u;
    let part = lane % {{ LANES }}u;
    let start = piece / params.chunks * params.length;
    let span = select(vec2(0u), span_of(piece), piece < params.count);
    var sum = T();
{% if carried %}
    if (span.x > 0u) { sum = T(load_carried(piece_before(piece))); }
{% endif %}
{% set mirrored = ".wzyx" if REVERSE and V == 4 else "" %}
    let size = span.y - span.x;
    let early = {{ "(%s(start + place(span.x, 0u))) & 3u" % ("0u - " if REVERSE else "") if singles else "0u" }};
    let reach = select(0u, early + size, size > 0u);
    for (var turn = 0u; turn < min(params.chunk, params.length){{ " + 3u" if singles else "" }}; turn += {{ 4 * LANES * V }}u) {
        var own = vec4<T>();
{% for i in range(4) %}
        let ahead{{ i }} = turn + (part + {{ i * LANES }}u) * {{ V }}u;
        let at{{ i }} = start + place(span.x + ahead{{ i }} - early, {{ V }}u);
        var x{{ i }} = Terms(0);
        if (ahead{{ i }} < reach) { x{{ i }} = Terms(load_input(at{{ i }})){{ mirrored }}; }
{% endfor %}
{% for i in range(4) %}
  {% if singles %}
        let inside{{ i }} = ahead{{ i }} - early + vec4(0u, 1u, 2u, 3u) < vec4(size);
        x{{ i }} = select(Terms(0), x{{ i }}, inside{{ i }});
  {% endif %}
  {% for j in range(1, V) %}
        x{{ i }}[{{ j }}] += x{{ i }}[{{ j - 1 }}];
  {% endfor %}
        own[{{ i }}] = x{{ i }}{{ ".w" if V == 4 else "" }};
{% endfor %}
        var before = vec4<T>();
{% if LANES == 1 %}
        let whole = own;
{% else %}
        workgroupBarrier();
  {% call(half) scan_lanes("own") %}
        let whole = totals[{{ half }}][lane - part + {{ LANES - 1 }}u];
  {% endcall %}
{% endif %}
{% for i in range(4) %}
        if (ahead{{ i }} < reach) {
            let sums = (x{{ i }} + (sum + before[{{ i }}])){{ mirrored }};
            {{ "store_inside(at%d, sums, inside%d%s)" % (i, i, mirrored) if singles else "store_result(at%d, sums)" % i }};
        }
        sum += whole[{{ i }}];
{% endfor %}
    }
}

// @kernel scan_staged
// For short lines that cannot be loaded four elements at a time. A workgroup copies whole blocks in and out, in the order
// of memory. Between the copies, LANES invocations own one of a block's INNER lines, and each sums SHARE neighbours.
// SHARE is odd, which spreads the lanes over the banks of workgroup memory.
{% from "common/tile.wgsl" import tile, copy_in, copy_out %}
{% set BLOCKS = THREADS // LANES // INNER %}
{{ tile("T", THREADS, SHARE) }}
var<workgroup> totals: array<array<T, WORKGROUP>, 2>;

fn run(group: u32, lane: u32) {
    let first = group * {{ BLOCKS }}u;
    let blocks = min({{ BLOCKS }}u, params.count / {{ INNER }}u - first);
    let start = first * {{ INNER }}u * params.length;
    let size = blocks * {{ INNER }}u * params.length;
{{ copy_in("T", THREADS, SHARE) }}
    let block = lane / {{ LANES * INNER }}u;
    let column = lane / {{ LANES }}u % {{ INNER }}u;
    let part = lane % {{ LANES }}u;
    let end = select(0u, params.length, block < blocks);
    workgroupBarrier();
    let position = part * {{ SHARE }}u;
    let at = (block * params.length + place(position, 1u)) * {{ INNER }}u + column;
{% set on = "-" if REVERSE else "+" %}
    var sum = T();
{% for i in range(SHARE) %}
    if (position + {{ i }}u < end) { sum += tile[at {{ on }} {{ i * INNER }}u]; }
    let x{{ i }} = sum;
{% endfor %}
    var before = T();
{% if LANES > 1 %}
{{ scan_lanes("sum") }}
{% endif %}
{% for i in range(SHARE) %}
    if (position + {{ i }}u < end) { tile[at {{ on }} {{ i * INNER }}u] = before + x{{ i }}; }
{% endfor %}
{{ copy_out(THREADS, SHARE) }}
}
