// Running sums over the middle axis of [outer, length, inner], from its end if REVERSE. With PRODUCT, running products.
{% set PLUS, ZERO = ("*", 1) if PRODUCT else ("+", 0) %}
alias Terms = {{ "vec4<T>" if V == 4 else "T" }};

fn place(position: u32, size: u32) -> u32 { return {{ "params.length - size - position" if REVERSE else "position" }}; }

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
    var sum = Terms({{ ZERO }});
{% if carried %}
    if (span.x > 0u) { sum = Terms(load_carried(piece_before(piece) * params.inner + item % params.inner)); }
{% endif %}
    for (var turn = span.x; turn < span.y; turn += {{ DEPTH }}u) {
{% for i in range(DEPTH) %}
        let at{{ i }} = start + place(min(turn + {{ i }}u, span.y - 1u), 1u) * params.inner;
        let x{{ i }} = Terms(load_input(at{{ i }}));
{% endfor %}
{% for i in range(DEPTH) %}
        sum {{ PLUS }}= x{{ i }};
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
    var sum = T({{ ZERO }});
{% if carried %}
    if (span.x > 0u) { sum = T(load_carried(piece_before(piece))); }
{% endif %}
{% set mirrored = ".wzyx" if REVERSE and V == 4 else "" %}
    let size = span.y - span.x;
    for (var turn = 0u; turn < min(params.chunk, params.length); turn += {{ 4 * LANES * V }}u) {
        var own = vec4<T>();
{% for i in range(4) %}
        let ahead{{ i }} = turn + (part + {{ i * LANES }}u) * {{ V }}u;
        let at{{ i }} = start + place(span.x + ahead{{ i }}, {{ V }}u);
        var x{{ i }} = Terms({{ ZERO }});
        if (ahead{{ i }} < size) { x{{ i }} = Terms(load_input(at{{ i }})){{ mirrored }}; }
{% endfor %}
{% for i in range(4) %}
  {% for j in range(1, V) %}
        x{{ i }}[{{ j }}] {{ PLUS }}= x{{ i }}[{{ j - 1 }}];
  {% endfor %}
        own[{{ i }}] = x{{ i }}{{ ".w" if V == 4 else "" }};
{% endfor %}
        var before = vec4<T>({{ ZERO }});
{% if LANES == 1 %}
        let whole = own;
{% else %}
        workgroupBarrier();
  {% set rounds = (1, 2, 4, 8, 16, 32, 64, 128) | select("lt", LANES) | list %}
  {% for reach in rounds + [0] %}
        totals[{{ loop.index0 % 2 }}][lane] = own;
        workgroupBarrier();
        {{ "if (part >= %du) { own %s= totals[%d][lane - %du]; }" % (reach, PLUS, loop.index0 % 2, reach) if reach else "" }}
  {% endfor %}
        if (part > 0u) { before = totals[{{ rounds | length % 2 }}][lane - 1u]; }
        let whole = totals[{{ rounds | length % 2 }}][lane - part + {{ LANES - 1 }}u];
{% endif %}
{% for i in range(4) %}
        if (ahead{{ i }} < size) { store_result(at{{ i }}, (x{{ i }} {{ PLUS }} (sum {{ PLUS }} before[{{ i }}])){{ mirrored }}); }
        sum {{ PLUS }}= whole[{{ i }}];
{% endfor %}
    }
}
