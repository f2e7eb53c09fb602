{# The frame of a kernel that reduces along rows. Import it `with context`; it reads these constants:

   V          elements in a load
   LANES      invocations that share a row, a power of two. With 1 there are no barriers, which suits
              software adapters.
   THREADS    the workgroup's size, a multiple of LANES
   SUBGROUPS  whether to reduce with subgroup operations. Then THREADS equals LANES.
   ITEMS      loads that cover a lane's share of the row, which then stays in registers. 0 loops instead.
   UNROLL     loads in a turn of that loop, which keeps a long row under Mesa's cap on iterations
   ACROSS     optional: neighbouring invocations take neighbouring rows, for rows that lie side by side in memory
   STAGED     optional: a workgroup takes a multiple of this many rows, for common/staging.wgsl #}
{% set TOGETHER = STAGED if STAGED is defined and STAGED else 1 %}
{% set ROWS = THREADS // LANES // TOGETHER * TOGETHER %}
{% set TURNED = ACROSS is defined and ACROSS %}

{% macro reducer(name, kind, type="f32") %}
{% set join = "max(%s, %s)" if kind == "Max" else "(%s + %s)" %}
{% if LANES > 1 %}
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ THREADS }}>;
{% endif %}
// Every invocation of the workgroup must call this. All the lanes of a row get the same bits.
fn {{ name }}(value: {{ type }}, lane: u32) -> {{ type }} {
{% if LANES == 1 %}
    return value;
{% elif SUBGROUPS %}
    let own = subgroup{{ kind }}(value);
    workgroupBarrier();
    if (subgroup_lane == 0u) { {{ name }}_parts[subgroup_index] = own; }
    workgroupBarrier();
  {% if LANES > 256 %}
    // A core holds only one or two such workgroups, so its memory is idle while they reduce. Share out the parts.
    let neutral = {{ "own" if kind == "Max" else type ~ "()" }};
    var result = neutral;
    for (var i = 0u; i * subgroup_size < {{ LANES }}u; i += subgroup_size) {
        let part = select(neutral, {{ name }}_parts[i + subgroup_lane], (i + subgroup_lane) * subgroup_size < {{ LANES }}u);
        result = {{ join % ("result", "part") }};
    }
    return subgroup{{ kind }}(result);
  {% else %}
    var result = {{ name }}_parts[0];
    for (var i = 1u; i * subgroup_size < {{ LANES }}u; i++) { result = {{ join % ("result", name ~ "_parts[i]") }}; }
    return result;
  {% endif %}
{% elif TURNED %}
    var result = value;
    workgroupBarrier();
    {{ name }}_parts[lane] = value;
    workgroupBarrier();
    if (lane < {{ ROWS }}u) {
  {% for i in range(1, LANES) %}
        result = {{ join % ("result", name ~ "_parts[lane + " ~ i * ROWS ~ "u]") }};
  {% endfor %}
        {{ name }}_parts[lane] = result;
    }
    workgroupBarrier();
    return {{ name }}_parts[lane % {{ ROWS }}u];
{% else %}
  {% set fan = [LANES, 16] | min %}
    let first = lane - lane % {{ LANES }}u;
    var result = value;
    workgroupBarrier();
    {{ name }}_parts[lane] = value;
    workgroupBarrier();
  {% if LANES > fan %}
    if (lane - first < {{ fan }}u) {
    {% for i in range(fan, LANES, fan) %}
        result = {{ join % ("result", name ~ "_parts[lane + " ~ i ~ "u]") }};
    {% endfor %}
        {{ name }}_parts[lane] = result;
    }
    workgroupBarrier();
  {% endif %}
    result = {{ name }}_parts[first];
  {% for i in range(1, fan) %}
    result = {{ join % ("result", name ~ "_parts[first + " ~ i ~ "u]") }};
  {% endfor %}
    return result;
{% endif %}
}
{% endmacro %}

{% macro frame() %}
{% include "common/vector.wgsl" %}

// An invocation's share of its row. Past the last row, `end` is 0 and nobody leads.
struct Row { index: u32, first: u32, end: u32, leads: bool }

fn row_of(group: u32, lane: u32, rows: u32, width: u32) -> Row {
    let own = group * {{ ROWS }}u + lane {{ "%% %d" % ROWS if TURNED else "/ %d" % LANES }}u;
    let index = {{ "select(rows, own, lane < %du)" % (ROWS * LANES) if ROWS * LANES < THREADS else "own" }};
    let first = lane {{ "/ %d" % ROWS if TURNED else "%% %d" % LANES }}u * V;
    return Row(min(index, rows - 1u), first, select(0u, width, index < rows), first == 0u && index < rows);
}
{{ reducer("row_sum", "Add") }}
{{ reducer("row_max", "Max") }}
{% endmacro %}

{# Runs the caller's body for each `column` of the invocation's share of `row`. It is passed the item's number. #}
{% macro each() %}
{% if ITEMS %}
  {% for item in range(ITEMS) %}
    { let column = row.first + {{ item * LANES * V }}u; if (column < row.end) {
{{ caller(item) }}    } }
  {% endfor %}
{% else %}
    {
        var turn = row.first;
  {% if UNROLL > 1 %}
        // Nothing is tested between the items of a whole turn, so their loads can be in flight together.
        for (; turn + {{ (UNROLL - 1) * LANES * V }}u < row.end; turn += {{ UNROLL * LANES * V }}u) {
    {% for item in range(UNROLL) %}
            { let column = turn + {{ item * LANES * V }}u;
{{ caller(0) }}            }
    {% endfor %}
        }
  {% endif %}
        for (; turn < row.end; turn += {{ LANES * V }}u) {
            let column = turn;
{{ caller(0) }}        }
    }
{% endif %}
{% endmacro %}

{# `hold` loads the share into registers if it fits; `held` gives an item of it, or loads it again. #}
{% macro hold(name, load) %}
{% if ITEMS %}
    var {{ name }}: array<Vec, {{ ITEMS }}>;
  {% call(item) each() %}
        {{ name }}[{{ item }}] = {{ load }};
  {% endcall %}
{% endif %}
{% endmacro %}

{% macro held(name, load, item) %}{{ "%s[%d]" % (name, item) if ITEMS else load }}{% endmacro %}

{# Takes `x` into `own_peak` and `own_mass`, whatever its size. #}
{% macro weigh_one() %}
        let higher = max(own_peak, largest(x));
        own_mass = own_mass * exp(own_peak - higher) + total(exp(x - higher));
        own_peak = higher;
{% endmacro %}

{# The row's `peak` and `mass`, from each invocation's. #}
{% macro whole_peak_and_mass() %}
    let peak = row_max(own_peak, lane);
    let summed = row_sum(own_mass * exp(own_peak - peak), lane);
    let mass = select(not_a_number(), summed, summed > 0.0);  // a row of -inf has no distribution
{% endmacro %}

{# Defines `peak`, the row's maximum, and `mass`, the sum of exp(x - peak), in one pass. An optional
   caller sees each `x` too. #}
{% macro peak_and_mass(name, load) %}
{% set also = caller if caller is defined else none %}
    var own_peak = LOWEST;
    var own_mass = 0.0;
  {% if ITEMS %}
    {% call(item) each() %}
        own_peak = max(own_peak, largest({{ held(name, load, item) }}));
    {% endcall %}
  {% endif %}
  {% call(item) each() %}
        let x = {{ held(name, load, item) }};
{{ "        own_mass += total(exp(x - own_peak));" if ITEMS else weigh_one() }}
{{ also() if also else "" }}
  {% endcall %}
{{ whole_peak_and_mass() }}
{% endmacro %}

{# Holds the row that `load` reads as `name`, and defines `squares`, the sum of its squares. #}
{% macro sum_of_squares(name, load) %}
{{ hold(name, load) }}
    var own_squares = Vec();
  {% call(item) each() %}
        let x = {{ held(name, load, item) }};
        own_squares += x * x;
  {% endcall %}
    let squares = row_sum(total(own_squares), lane);
{% endmacro %}
