// One stage of a reduction over the middle axis of [outer, length, inner]: each `chunk` of the axis gives one
// output. Short chunks keep rounding small and loops under Mesa's cap; the host runs stages until one is left.
//
// LANES invocations own W neighbouring outputs. Neighbouring invocations read neighbouring memory: first across the
// axis, COLUMNS of them, and then along it. With NARROW, so many reach all the way across.
// ITEMS loads cover an invocation's share of a chunk; 0 loops instead.
{% include "elementwise/functions.wgsl" %}
{% include "reduction/states.wgsl" %}
{% set STEP = LANES * V // W %}
{% set one = ".x" if V > W else "" %}
{% set CHECKED = KIND == "sum" and first.dtype == "int32" and not second %}
{% if LANES > 1 %}

// Only what the results depend on goes through workgroup memory, so the compiler drops the work behind the rest.
  {% set fields = ["a", "b"] if second or CHECKED or KIND == "logsumexp" else ["a"] %}
  {% for field in fields %}
var<workgroup> parts_{{ field }}: array<{{ "Scalar" if V > W else "A" }}, {{ THREADS }}>;
  {% endfor %}
  {% if KIND == "moments" %}
var<workgroup> parts_n: array<f32, {{ THREADS }}>;
  {% endif %}

fn publish(lane: u32, state: State) {
  {% for field in fields %}
    parts_{{ field }}[lane] = state.{{ field }}{{ one }};
  {% endfor %}
    {{ "parts_n[lane] = state.n;" if KIND == "moments" else "" }}
}

fn published(lane: u32) -> State {
    return State(A(parts_a[lane]), A({{ "parts_b[lane]" if "b" in fields else "0" }}), {{ "parts_n[lane]" if KIND == "moments" else "0.0" }});
}
{% endif %}

fn state_at(at: u32, position: u32, centre: A) -> State {
    return lift(load_input(at), {{ "A(load_other(at))" if other else "A(0)" }}, position, centre);
}
{% if RAGGED %}

{% macro pick(x) %}select(select({{ x }}.x, {{ x }}.y, within == 1u), select({{ x }}.z, {{ x }}.w, within == 3u), within >= 2u){% endmacro %}
// The state's first component stands for the one element at `at`.
fn one_at(at: u32, position: u32, centre: A) -> State {
    let within = (params.lead + at) & 3u;
    let x = load_input(at - within);
    let y = {{ "A(load_other(at - within))" if other else "A(0)" }};
    return lift(input_t({{ pick("x") }}), A({{ pick("y") }}), position, centre);
}
{% endif %}

fn run(group: u32, lane: u32) {
    let part = lane / {{ COLUMNS }}u % {{ LANES }}u;
    let block = group * {{ THREADS // (COLUMNS * LANES) }}u + lane / {{ COLUMNS * LANES }}u;
    let inner = {{ "1u" if ALONG else "params.inner" }};
{% if NARROW %}
    let piece = block;
    let column = lane % {{ COLUMNS }}u * {{ W }}u;
    let item = select(params.count, piece * inner + column, column < inner);
{% else %}
    let item = (block * {{ COLUMNS }}u + lane % {{ COLUMNS }}u) * {{ W }}u;
    let piece = item / inner;
    let column = item - piece * inner;
{% endif %}
    let chunks = {{ "1u" if WHOLE else "params.chunks" }};
    var begin = piece % chunks * params.chunk;
    var end = select(begin, min(begin + params.chunk, params.length), item < params.count);
    let line = piece / chunks * inner;
    let start = line * params.length + column;
    var middle = A(0);
{% if centre %}
    if (item < params.count) { middle = A(load_centre(line + column)); }
{% endif %}
{% if RAGGED %}
    // Up to three elements at each end are outside the whole vectors. They go to the first lanes, one each.
    let head = min((0u - params.lead - start - begin) & 3u, end - begin);
    let tail = (end - begin - head) & 3u;
    let odd = select(end - tail - head, begin, part < head) + part;
    var extra = EMPTY;
    if (part < head + tail) { extra = one_at(start + odd, odd, middle); }
    begin += head;
    end -= tail;
{% endif %}
    var state = EMPTY;
    var turn = begin + part * {{ V // W }}u;
{% if not ITEMS %}
    for (; turn + {{ 3 * STEP }}u < end; turn += {{ 4 * STEP }}u) {
  {% for i in range(4) %}
        let found{{ i }} = state_at(start + (turn + {{ i * STEP }}u) * inner, turn + {{ i * STEP }}u, middle);
  {% endfor %}
        state = absorb(state, found0, found1, found2, found3);
    }
{% endif %}
    // The loads that are left all start before the first is used, as a short line has no others.
{% for i in range(ITEMS or 3) %}
    var last{{ i }} = EMPTY;
    if (turn + {{ i * STEP }}u < end) { last{{ i }} = state_at(start + (turn + {{ i * STEP }}u) * inner, turn + {{ i * STEP }}u, middle); }
{% endfor %}
{% for i in range(ITEMS or 3) %}
    if (turn + {{ i * STEP }}u < end) { state = join(state, last{{ i }}); }
{% endfor %}
{% for order in ("zwxy", "yxwz") if V > W %}
    state = join(state, State(state.a.{{ order }}, state.b.{{ order }}, state.n));
{% endfor %}
{% if RAGGED %}
    if (part < head + tail) { state = join(state, extra); }
{% endif %}
{% for half in (128, 64, 32, 16, 8, 4, 2, 1) if half < LANES %}
    if (part < {{ 2 * half }}u) { publish(lane, state); }
    workgroupBarrier();
    if (part < {{ half }}u) { state = join(state, published(lane + {{ half * COLUMNS }}u)); }
{% endfor %}
    if (part == 0u && item < params.count) {
        {{ "state = rebased(state);" if KIND == "logsumexp" else "" }}
{% if CHECKED %}
        if ({{ "any(state.b != A(0))" if W > 1 else "state.b%s != 0" % one }}) { report_overflow(); }
{% endif %}
{% if first %}
  {% set scaled = " * params.scale" if KIND == "sum" and first.scalar == "f32" else "" %}
        store_first(item, first_t({{ "value_of(state.a)" if KIND in ("max", "min") else "state.a" }}{{ one }}){{ scaled }});
{% endif %}
{% if second %}
        store_second(item, state.b{{ one }}{{ " * params.scale" if KIND == "moments" else "" }});
{% endif %}
    }
}
