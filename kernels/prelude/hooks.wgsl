{# The loads and stores of a built-in kernel that pass through a function of a pack's, element by element. #}
{% macro through(x, function) -%}
{% if x.vector == 1 %}{{ function }}(value, i){% else %}vec4({% for n in range(4) %}{{ function }}(value[{{ n }}], i + {{ n }}u), {% endfor %}){% endif %}
{%- endmacro %}
{% for x, function in sites %}
  {% if x.access == "read" %}
fn hooked_{{ x.name }}(i: u32) -> {{ x.type }} {
    let value = load_{{ x.name }}(i);
    return {{ through(x, function) }};
}
  {% else %}
fn hooked_{{ x.name }}(i: u32, value: {{ x.type }}) { store_{{ x.name }}(i, {{ through(x, function) }}); }
  {% endif %}
{% endfor %}
