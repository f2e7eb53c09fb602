{# Goes through an invocation's share of `row`, for common/team.wgsl. Import it `with context`.

   The share's last ITEMS loads stay in registers. Any before them come in `params.rounds` rounds of ROUND, and are read
   again for the stores, mostly from the cache. With SHELF, the first round is kept in workgroup memory instead.

   Each macro runs the caller's body for some of the items, and passes it the item's number. The body sees the item's
   `column`, and `first`, a column that is a constant distance before it. `holds` maps names to loads. #}
{% import "common/row.wgsl" as rows with context %}

{# Only the last item can be past the end. Tests between items would cost registers, and keep their loads from being in
   flight together. With ALIGN, the last two may wrap round to the row's start. #}
{% macro in_registers(stores=false) %}
    {
    // This adds 0. A compiler that knew would keep each load's address in a register, for its store.
    let first = row.first{{ " + params.rounds * %du" % (ROUND * LANES * V) if ROUND else "" }}{{ " + (params.groups >> 31u)" if stores else "" }};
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

{# This one runs its body once a round, with the round's loads under their names. The stores go backwards, as the last to
   be read are the likeliest to be in the cache. #}
{% macro rounds(holds, stores=false) %}
{% if ROUND %}
  {% set place = "shelf[%du * WORKGROUP + lane]" %}
    for (var done = 0u; done < params.rounds{{ " - 1u" if SHELF and stores else "" }}; done++) {
    let first = row.first + {{ "(params.rounds - 1u - done)" if stores else "done" }} * {{ ROUND * LANES * V }}u;
  {% for name, load in holds.items() %}
    var {{ name }}: array<Vec, {{ ROUND }}>;
    {% call(item) in_round() %}{{ name }}[{{ item }}] = {{ load }};{% endcall %}
  {% endfor %}
  {% if SHELF and not stores %}
    if (done == 0u) { {% for item in range(ROUND) %}{{ place % item }} = values[{{ item }}]; {% endfor %}}
  {% endif %}
{{ caller() }}
    }
  {% if SHELF and stores %}
    // It is always true. A compiler that knew could start on this while the rounds still need the registers.
    if (params.rounds > 0u) {
    let first = row.first;
    let values = array({% for item in range(ROUND) %}{{ place % item }}, {% endfor %});
{{ caller() }}
    }
  {% endif %}
{% endif %}
{% endmacro %}

{% macro all_items(holds, stores=false) %}
{% set body = caller %}
{% if ITEMS %}
  {% if not stores %}{% call(item) in_registers() %}{{ body(item) }}{% endcall %}{% endif %}
  {% call rounds(holds, stores) %}{% call(item) in_round() %}{{ body(item) }}{% endcall %}{% endcall %}
  {% if stores %}{% call(item) in_registers(true) %}{{ body(item) }}{% endcall %}{% endif %}
{% else %}
    {
    let first = row.first;
  {% call(item) rows.each() %}{{ body(item) }}{% endcall %}
    }
{% endif %}
{% endmacro %}
