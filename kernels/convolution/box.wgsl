{# Runs the caller's body for each row `i` and column `j` of a box, in order. With `flat` it is one unrolled loop, which
   keeps a box of up to a million elements under Mesa's cap on iterations. #}
{% macro each_in_box(rows, columns, flat) %}
{% if flat %}
    for (var turn = 0u; turn < {{ rows }} * {{ columns }}; turn += 16u) {
  {% for n in range(16) %}
        { let i = (turn + {{ n }}u) / {{ columns }}; let j = turn + {{ n }}u - i * {{ columns }}; if (i < {{ rows }}) {
{{ caller() }}        } }
  {% endfor %}
    }
{% else %}
    for (var i = 0u; i < {{ rows }}; i++) {
        for (var j = 0u; j < {{ columns }}; j++) {
{{ caller() }}        }
    }
{% endif %}
{% endmacro %}
