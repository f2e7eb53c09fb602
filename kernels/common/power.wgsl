{# Defines `magnitude_to(x, p)`, |x|^p for p > 0. The builtin leaves zeros, infinities and NaNs to the adapter. #}
{% macro magnitude_to(type) %}
{% set bits = "u32" if type == "f32" else "vec4<u32>" %}
fn magnitude_to(x: {{ type }}, p: f32) -> {{ type }} {
    let magnitude = bitcast<{{ bits }}>(x) & {{ bits }}(0x7fffffffu);
    return select(pow(abs(x), {{ type }}(p)), bitcast<{{ type }}>(magnitude), magnitude - 1u >= {{ bits }}(0x7f7fffffu));
}
{% endmacro %}
