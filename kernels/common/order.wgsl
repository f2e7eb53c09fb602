{# Defines order_key(x): an integer that is larger as x is larger, or with `descending` smaller. NaN counts as above
   everything, and the two zeros tie. `keys` is i32, or vec4<i32> if `x` is a vector binding. #}
{% macro order_key(x, keys, descending) %}
fn order_key(x: {{ x.type }}) -> {{ keys }} {
{% if x.scalar == "f32" %}
    let bits = bitcast<{{ keys }}>(x);
    let size = bits & {{ keys }}(0x7fffffff);
    let key = select(select(size, -size, bits < {{ keys }}(0)), {{ keys }}(0x7fffffff), size > {{ keys }}(0x7f800000));
{% else %}
    let key = x;
{% endif %}
    return {{ "~" if descending else "" }}key;
}
{% endmacro %}
