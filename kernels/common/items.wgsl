{# Goes through an invocation's share of `row`, for common/team.wgsl. Import it `with context`.

   ITEMS loads, from `row.first` on, stay in registers. Any more come in `params.rounds` rounds of ROUND, and are read
   again for the stores, partly from the cache. With SHELF, the first round is kept in workgroup memory instead.

   Each macro runs the caller's body for some of the items, and passes it the item's number. The body sees the item's
   `column`, and `first`, a column that is a constant distance before it. `holds` maps names to loads. #}
{% import "common/row.wgsl" as rows with context %}

{# Only the last item can be past the end. Tests between items would cost registers, and keep their loads from being in
   flight together. With ALIGN, the last two may wrap round to the row's start. #}
{% macro in_registers(stores=false) %}
    {
    // This adds 0. A compiler that knew would keep each load's address in a register, for its store.
    let first = row.first{{ " + (params.groups >> 31u)" if stores else "" }};
{% for item in range(ITEMS) %}
    { let column = first + {{ item * LANES * V }}u; {{ "if (column < row.end) " if loop.last else "" }}{
  {% if ALIGN and loop.revindex <= 2 %}
        let first = min(column, column - params.width);
        let column = first;
  {% endif %}
{{ caller(item) }}    } }
{% endfor %}
    }
{% endmacro %}

{% macro in_round() %}
{% for item in range(ROUND) %}
    { let column = first + {{ item * LANES * V }}u;
{{ caller(item) }}    }
{% endfor %}
{% endmacro %}

{% macro load_round(loads) %}
{% for name, load in loads.items() %}
    var {{ name }}: array<Vec, {{ ROUND }}>;
  {% call(item) in_round() %}{{ name }}[{{ item }}] = {{ load }};{% endcall %}
{% endfor %}
{% endmacro %}

{# Makes the body's stores depend on all of a round's loads, by adding 0 to `first`. A compiler that knew could move each
   load down to its store, and then only one would be in flight. #}
{% macro after_loads(names) %}
    { let first = first + ((params.groups >> 31u) & (0u{% for name in names %}{% for item in range(ROUND) %} | bitcast<u32>(part({{ name }}[{{ item }}], 0u)){% endfor %}{% endfor %}));
{{ caller() }}
    }
{% endmacro %}

{# This one runs its body once a round, with the round's loads under their names. The stores go backwards, as the last to
   be read are the likeliest to be in the cache. Only they need the loads `besides`. #}
{% macro rounds(holds, stores=false, besides={}) %}
{% set body = caller %}
{% if ROUND %}
  {% set place = "shelf[%du * WORKGROUP + lane]" %}
    for (var done = 0u; done < params.rounds{{ " - 1u" if SHELF and stores else "" }}; done++) {
    let first = first_of_round({{ "params.rounds - 1u - done" if stores else "done" }}, piece, row);
{{ load_round(holds) }}
{{ load_round(besides) }}
  {% if stores %}
    {% call after_loads(holds | list + besides | list) %}{{ body() }}{% endcall %}
  {% else %}
    {% if SHELF %}
    if (done == 0u) { {% for item in range(ROUND) %}{{ place % item }} = values[{{ item }}]; {% endfor %}}
    {% endif %}
{{ body() }}
  {% endif %}
    }
  {% if SHELF and stores %}
    // It is always true. A compiler that knew could start on this while the rounds still need the registers.
    if (params.rounds > 0u) {
    let first = first_of_round(0u, piece, row);
{{ load_round(besides) }}
    let values = array({% for item in range(ROUND) %}{{ place % item }}, {% endfor %});
    {% call after_loads(besides) %}{{ body() }}{% endcall %}
    }
  {% endif %}
{% endif %}
{% endmacro %}

{# The body sees each binding of `by_column` as NAME_here, which is its value in the item's column. #}
{% macro all_items(holds, stores=false, by_column=()) %}
{% set body, besides = caller, {} %}
{% for name in by_column %}{% set _ = besides.update({name ~ "_round": "load_%s(column)" % name}) %}{% endfor %}
{% macro one(item, loaded=false) %}
  {% for name in by_column %}
        let {{ name }}_here = {{ "%s_round[%d]" % (name, item) if loaded else "load_%s(column)" % name }};
  {% endfor %}
{{ body(item) -}}
{% endmacro %}
{% if ITEMS %}
  {% if not stores %}{% call(item) in_registers() %}{{ one(item) }}{% endcall %}{% endif %}
  {% call rounds(holds, stores, besides) %}{% call(item) in_round() %}{{ one(item, true) }}{% endcall %}{% endcall %}
  {% if stores %}{% call(item) in_registers(true) %}{{ one(item) }}{% endcall %}{% endif %}
{% else %}
    {
    let first = row.first;
  {% call(item) rows.each() %}{{ one(item) }}{% endcall %}
    }
{% endif %}
{% endmacro %}
