{# For kernels of common/row.wgsl that reduce a line and then go through it again. Import it `with context`.

   A kernel starts with `frame`, and makes one of the reductions below. Their `holds` maps names to loads, which `held`
   then gives: from registers with ITEMS, and otherwise by loading again. An invocation with no row repeats the last
   row's loads. #}
{% import "common/row.wgsl" as rows with context %}

{% macro frame() %}
{{ rows.frame() }}
{{ rows.reducer("row_sums", "Add", "vec2<f32>") }}
{% endmacro %}

{# As `each` in common/row.wgsl. The body also sees `first`, a column that is a constant distance before its own. Only
   the last item is tested: tests between items would cost registers, and keep their loads from being in flight together. #}
{% macro items(stores=false) %}
{% set body = caller %}
    {
    // This adds 0. A compiler that knew would keep each load's address in a register, for its store.
    let first = row.first{{ " + (params.groups >> 31u)" if stores and ITEMS else "" }};
{% for item in range(ITEMS) %}
    { let column = first + {{ item * LANES * V }}u; {{ "if (column < row.end) " if loop.last else "" }}{
{{ body(item) }}    } }
{% else %}
  {% call(item) rows.each() %}{{ body(item) }}{% endcall %}
{% endfor %}
    }
{% endmacro %}

{# `items`, for the stores. #}
{% macro each() %}
{% set body = caller %}
    if ({{ "row.end > 0u" if THREADS > LANES else "true" }}) {
{% call(item) items(true) %}{{ body(item) }}{% endcall %}
    }
{% endmacro %}

{% macro hold(holds) %}
{% for name, load in holds.items() if ITEMS %}
    var {{ name }}: array<Vec, {{ ITEMS }}>;
  {% call(item) items() %}
        {{ name }}[{{ item }}] = {{ load }};
  {% endcall %}
{% endfor %}
{% endmacro %}

{# Defines `name`, the row's sum of what the caller adds to `own` for each item. With `both`, a vec2 of that and `also`. #}
{% macro summed(name, holds, both=false) %}
{% set add = caller %}
{{ hold(holds) }}
    var own = Vec();
    var also = Vec();
{% call(item) items() %}{{ add(item) }}{% endcall %}
    let {{ name }} = {{ "row_sums(vec2(total(own), total(also)), lane)" if both else "row_sum(total(own), lane)" }};
{% endmacro %}

{# Defines `squares`, the sum of the squares of what is held as "values". #}
{% macro sum_of_squares(holds) %}
{% call(item) summed("squares", holds) %}
        let x = {{ rows.held("values", holds["values"], item) }};
        own += x * x;
{% endcall %}
{% endmacro %}

{# Holds "values", and defines `peak` and `mass` as common/row.wgsl does. `own_sum` is the invocation's sum of them. #}
{% macro peak_and_mass(load) %}
{{ hold({"values": load}) }}
    var own_peak = LOWEST;
    var own_mass = 0.0;
    var own_sum = 0.0;
{% if ITEMS %}
  {% call(item) items() %}
        own_peak = max(own_peak, largest(values[{{ item }}]));
  {% endcall %}
{% endif %}
{% call(item) items() %}
        let x = {{ rows.held("values", load, item) }};
{{ "        own_mass += total(exp(x - own_peak));" if ITEMS else rows.weigh_one() }}
        own_sum += total(x);
{% endcall %}
{{ rows.whole_peak_and_mass() }}
{% endmacro %}

{# Holds "values", and defines their `centre` and `variance`. #}
{% macro moments(load) %}
{% call(item) summed("sum", {"values": load}) %}
        own += {{ rows.held("values", load, item) }};
{% endcall %}
    // A sum of large numbers rounds, so the second pass also measures how far the first mean is off.
    let rough = sum / f32(params.width);
    own = Vec();
{% call(item) items() %}
        let x = {{ rows.held("values", load, item) }} - rough;
        own += x;
        also += x * x;
{% endcall %}
    let means = row_sums(vec2(total(own), total(also)), lane) / f32(params.width);
    let centre = rough + means.x;
    let variance = abs(means.y - means.x * means.x);
{% endmacro %}
