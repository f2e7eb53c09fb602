// Running sums over the middle axis of [outer, length, inner], from its end if REVERSE. Each `chunk` of the axis
// starts from the running total of the chunks before it, in `carried`.
alias Terms = {{ "vec4<T>" if V == 4 else "T" }};

fn place(position: u32, size: u32) -> u32 { return {{ "params.length - size - position" if REVERSE else "position" }}; }

// Where the carry of a piece is. Reversed, a line's short chunk comes first.
fn carry_of(piece: u32) -> u32 { return {{ "piece + 1u" if REVERSE else "piece - 1u" }}; }
fn has_carry(piece: u32) -> bool { return piece % params.chunks != {{ "params.chunks - 1u" if REVERSE else "0u" }}; }

// The positions of a piece, in the order of summing.
fn span_of(piece: u32) -> vec2<u32> {
    let low = piece % params.chunks * params.chunk;
    let high = min(low + params.chunk, params.length);
    return {{ "params.length - vec2(high, low)" if REVERSE else "vec2(low, high)" }};
}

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

// @kernel scan_across
// An invocation owns V neighbouring columns of a chunk, and has DEPTH loads in flight.
fn run(group: u32, lane: u32) {
    let item = (group * WORKGROUP + lane) * {{ V }}u;
    if (item >= params.count) { return; }
    let piece = item / params.inner;
    let start = piece / params.chunks * params.length * params.inner + item % params.inner;
    let span = span_of(piece);
    var sum = Terms();
{% if carried %}
    if (has_carry(piece)) { sum = Terms(load_carried(carry_of(piece) * params.inner + item % params.inner)); }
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

// @kernel scan_along
// With inner = 1, LANES invocations own a chunk. A turn covers four stretches of one load a lane, and the
// four are scanned across the lanes together, as one vector.
var<workgroup> totals: array<array<vec4<T>, WORKGROUP>, 2>;

fn run(group: u32, lane: u32) {
    let piece = group * (WORKGROUP / {{ LANES }}u) + lane / {{ LANES }}u;
    let part = lane % {{ LANES }}u;
    let start = piece / params.chunks * params.length;
    let span = select(vec2(0u), span_of(piece), piece < params.count);
    var sum = T();
{% if carried %}
    if (piece < params.count && has_carry(piece)) { sum = T(load_carried(carry_of(piece))); }
{% endif %}
{% set mirrored = ".wzyx" if REVERSE and V == 4 else "" %}
    for (var turn = 0u; turn < min(params.chunk, params.length); turn += {{ 4 * LANES * V }}u) {
        var own = vec4<T>();
{% for i in range(4) %}
        let position{{ i }} = span.x + turn + (part + {{ i * LANES }}u) * {{ V }}u;
        var x{{ i }} = Terms();
        if (position{{ i }} < span.y) { x{{ i }} = Terms(load_input(start + place(position{{ i }}, {{ V }}u))){{ mirrored }}; }
{% endfor %}
{% for i in range(4) %}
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
        if (position{{ i }} < span.y) { store_result(start + place(position{{ i }}, {{ V }}u), (x{{ i }} + (sum + before[{{ i }}])){{ mirrored }}); }
        sum += whole[{{ i }}];
{% endfor %}
    }
}

// @kernel scan_staged
// For lines of one chunk that cannot be loaded four elements at a time. A workgroup copies whole lines in and out,
// in the order of memory. Between the copies, LANES invocations own a line, and each sums SHARE neighbours.
// SHARE is odd, which spreads the lanes over the banks of workgroup memory.
var<workgroup> tile: array<T, {{ THREADS * SHARE }}>;
var<workgroup> totals: array<array<T, WORKGROUP>, 2>;

fn run(group: u32, lane: u32) {
    let first = min(group * (WORKGROUP / {{ LANES }}u), params.count);
    let start = first * params.length;
    let size = min(WORKGROUP / {{ LANES }}u, params.count - first) * params.length;
{% for i in range(SHARE) %}
    var x{{ i }} = T();
    if (lane + {{ i * THREADS }}u < size) { x{{ i }} = T(load_input(start + lane + {{ i * THREADS }}u)); }
{% endfor %}
{% for i in range(SHARE) %}
    tile[lane + {{ i * THREADS }}u] = x{{ i }};
{% endfor %}
    workgroupBarrier();
    let line = lane / {{ LANES }}u * params.length;
    let part = lane % {{ LANES }}u;
    let position = part * {{ SHARE }}u;
    var sum = T();
{% for i in range(SHARE) %}
    if (position + {{ i }}u < params.length) { sum += tile[line + place(position + {{ i }}u, 1u)]; }
    x{{ i }} = sum;
{% endfor %}
    var before = T();
{% if LANES > 1 %}
{{ scan_lanes("sum") }}
{% endif %}
{% for i in range(SHARE) %}
    if (position + {{ i }}u < params.length) { tile[line + place(position + {{ i }}u, 1u)] = before + x{{ i }}; }
{% endfor %}
    workgroupBarrier();
{% for i in range(SHARE) %}
    if (lane + {{ i * THREADS }}u < size) { store_result(start + lane + {{ i * THREADS }}u, tile[lane + {{ i * THREADS }}u]); }
{% endfor %}
}
