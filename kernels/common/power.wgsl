{# Defines `magnitude_to(x, p)`, |x|^p for p > 0. The builtins leave zeros, infinities and NaNs to the adapter, and may
   misread a subnormal, which is its bits times 2^-149. #}
{% macro magnitude_to(type) %}
{% set bits = "u32" if type == "f32" else "vec4<u32>" %}
fn magnitude_to(x: {{ type }}, p: f32) -> {{ type }} {
    let magnitude = bitcast<{{ bits }}>(x) & {{ bits }}(0x7fffffffu);
    let subnormal = magnitude < {{ bits }}(0x800000u);
    let exponent = log2(select(abs(x), {{ type }}(magnitude), subnormal)) - 149.0 * {{ type }}(subnormal);
    return select(exp2(p * exponent), bitcast<{{ type }}>(magnitude), magnitude - 1u >= {{ bits }}(0x7f7fffffu));
}
{% endmacro %}
