{# A binding's buffers, with load_NAME(i) and store_NAME(i, value). `i` counts elements from the
   tensor's first, and is a multiple of a vector binding's width. Eight 16-bit floats move as their bits.
   16-bit floats are packed in words, so they need no adapter feature. A lone one is stored with
   integer atomics, because the other half of its word may belong to another invocation. #}

{# Runs the caller's statement on the right window of the buffer, for the item `at`. #}
{% macro in_window(x, items) %}
  {% if x.windows == 1 %}
    {{ caller(x.name ~ "_window0[at]") | trim }}
  {% else %}
    switch (at / {{ items }}u) {
    {% for w in range(x.windows) %}
        {{ "default" if loop.last else "case " ~ w ~ "u" }}: { {{ caller(x.name ~ "_window" ~ w ~ "[at % " ~ items ~ "u]") | trim }} }
    {% endfor %}
    }
  {% endif %}
{% endmacro %}

{% macro declare(x, window_bytes) %}
{% set halves = x.packed and x.vector == 1 %}
{% set rounded = x.packed and x.vector == 4 %}
{% set atomic = x.access == "atomic" or (halves and x.access != "read") %}
{% set item = "u32" if halves or atomic else "vec2<u32>" if rounded else x.type %}
{% set per_item = 2 if halves else x.vector %}
{% set items = window_bytes // (per_item * (2 if x.packed else 4)) %}
alias {{ x.name }}_t = {{ x.type }};
{% for w in range(x.windows) %}
@group(0) @binding({{ x.first_binding + w }}) var<storage, {{ "read" if x.access == "read" else "read_write" }}> {{ x.name }}_window{{ w }}: array<{{ "atomic<u32>" if atomic else item }}>;
{% endfor %}
{% if not x.windows %}
fn load_{{ x.name }}(i: u32) -> {{ x.type }} { return {{ x.type }}(bitcast<{{ x.scalar }}>(params.{{ x.name }}_offset)); }
{% elif x.access != "write" %}
  {% if x.vector == 8 %}
// The same as a load at 8 i, for a loop that cannot spare the division.
fn piece_of_{{ x.name }}(i: u32) -> {{ x.type }} {
    let at = params.{{ x.name }}_offset / 8u + i;
    var item: {{ item }};
    {% call(place) in_window(x, items) %}item = {{ place }};{% endcall %}
    return item;
}
  {% endif %}
fn load_{{ x.name }}(i: u32) -> {{ x.type }} {
    let element = params.{{ x.name }}_offset + i;
    let at = element / {{ per_item }}u;
    var item: {{ item }};
  {% call(place) in_window(x, items) %}item = {{ "atomicLoad(&" ~ place ~ ")" if atomic else place }};{% endcall %}
  {% if halves %}
    return unpack_{{ x.dtype }}(item >> (16u * (element & 1u))).x;
  {% elif rounded %}
    return vec4(unpack_{{ x.dtype }}(item.x), unpack_{{ x.dtype }}(item.y));
  {% else %}
    return {{ "bitcast<%s>(item)" % x.type if atomic else "item" }};
  {% endif %}
}
{% endif %}
{% if x.access != "read" %}
fn store_{{ x.name }}(i: u32, value: {{ x.type }}) {
    let element = params.{{ x.name }}_offset + i;
    let at = element / {{ per_item }}u;
  {% if halves %}
    let shift = 16u * (element & 1u);
    let bits = round_{{ x.dtype }}(value) << shift;
    {% call(place) in_window(x, items) %}atomicAnd(&{{ place }}, ~(0xffffu << shift)); atomicOr(&{{ place }}, bits);{% endcall %}
  {% else %}
    {% if rounded %}
    let item = vec2(
        round_{{ x.dtype }}(value.x) | (round_{{ x.dtype }}(value.y) << 16u),
        round_{{ x.dtype }}(value.z) | (round_{{ x.dtype }}(value.w) << 16u),
    );
    {% elif x.dtype == "bool" %}
    let item = {{ x.type }}(value != {{ x.type }}());
    {% else %}
    let item = value;
    {% endif %}
    {% call(place) in_window(x, items) %}{{ "atomicStore(&%s, bitcast<u32>(item))" % place if atomic else place ~ " = item" }};{% endcall %}
  {% endif %}
}
{% endif %}
{% endmacro %}
