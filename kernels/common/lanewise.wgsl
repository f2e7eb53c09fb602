{# Defines NAME_of(v): the scalar function NAME on each element of a `Vec`. #}
{% macro lanewise(name, V) %}
fn {{ name }}_of(v: Vec) -> Vec { return Vec({% for i in range(V) %}{{ name }}(part(v, {{ i }}u)), {% endfor %}); }
{% endmacro %}
