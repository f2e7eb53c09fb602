// One stage of a reduction over the middle axis of [outer, length, inner]: each `chunk` of the axis gives one
// output. Short chunks keep rounding small and loops under Mesa's cap; the host runs stages until one is left.
//
// LANES invocations own W neighbouring outputs. Neighbouring invocations read neighbouring memory: along the
// axis if inner is 1, and otherwise across it.
{% include "common/math.wgsl" %}
{% include "reduction/states.wgsl" %}
{% set SIDE = THREADS // LANES %}
{% set STEP = LANES * V // W %}
{% if LANES > 1 %}
var<workgroup> parts: array<State, {{ THREADS }}>;
{% endif %}

fn run(group: u32, lane: u32) {
    let part = {{ "lane %% %du" % LANES if ALONG else "lane / %du" % SIDE }};
    let item = (group * {{ SIDE }}u + {{ "lane / %du" % LANES if ALONG else "lane %% %du" % SIDE }}) * {{ W }}u;
    let inner = {{ "1u" if ALONG else "params.inner" }};
    let piece = item / inner;
    let begin = piece % params.chunks * params.chunk;
    let end = select(0u, min(begin + params.chunk, params.length), item < params.count);
    let line = piece / params.chunks * inner;
    let start = line * params.length + item % inner;
    var middle = A();
{% if centre %}
    if (item < params.count) { middle = A(load_centre(line + item % inner)); }
{% endif %}
    var state = EMPTY;
    var turn = begin + part * {{ V // W }}u;
    for (; turn + {{ 3 * STEP }}u < end; turn += {{ 4 * STEP }}u) {
{% for i in range(4) %}
        let found{{ i }} = lift(start + (turn + {{ i * STEP }}u) * inner, turn + {{ i * STEP }}u, middle);
{% endfor %}
        state = absorb(state, found0, found1, found2, found3);
    }
    // Up to three loads are left. They all start before the first is used, as a short line has no others.
{% for i in range(3) %}
    var last{{ i }} = EMPTY;
    if (turn + {{ i * STEP }}u < end) { last{{ i }} = lift(start + (turn + {{ i * STEP }}u) * inner, turn + {{ i * STEP }}u, middle); }
{% endfor %}
{% for i in range(3) %}
    if (turn + {{ i * STEP }}u < end) { state = join(state, last{{ i }}); }
{% endfor %}
{% for order in ("zwxy", "yxwz") if V > W %}
    state = join(state, State(state.a.{{ order }}, state.b.{{ order }}, state.n));
{% endfor %}
{% for half in (128, 64, 32, 16, 8, 4, 2, 1) if half < LANES %}
    if (part < {{ 2 * half }}u) { parts[lane] = state; }
    workgroupBarrier();
    if (part < {{ half }}u) { state = join(state, parts[lane + {{ half if ALONG else half * SIDE }}u]); }
{% endfor %}
    if (part == 0u && item < params.count) {
{% set one = ".x" if V > W else "" %}
{% set scaled = " * params.scale" if KIND == "sum" and first.scalar == "f32" else "" %}
        store_first(item, first_t({{ "value_of(state.a)" if KIND in ("max", "min") else "state.a" }}{{ one }}){{ scaled }});
{% if second %}
        store_second(item, state.b{{ one }});
{% endif %}
    }
}
