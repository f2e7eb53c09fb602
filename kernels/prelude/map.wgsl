// The indexing of a map kernel. Each binding is a variable that holds one element, and the kernel's
// `apply()` reads and sets those. An invocation owns four neighbouring elements where the layouts
// allow vector loads, else one.
{% set width = operands | map(attribute="vector") | max %}
{% for x in operands %}
var<private> {{ x.name }}: {{ x.scalar }};
{% endfor %}

fn run(map_group: u32, map_lane: u32) {
    let map_index = (map_group * WORKGROUP + map_lane) * {{ width }}u;
    if (map_index >= params.map_shape.x) { return; }
{% if strided %}
    let map_row = map_index / params.map_shape.w;
    let map_plane = map_row / params.map_shape.z;
    let map_block = map_plane / params.map_shape.y;
    let map_at = vec4(map_block, map_plane, map_row, map_index)
        - vec4(0u, map_block, map_plane, map_row) * params.map_shape;
{% endif %}
{% for x in operands %}
    let {{ x.name }}_at = {{ "dot(map_at, params.%s_strides)" % x.name if strided else "map_index * params.%s_strides.w" % x.name }};
    var {{ x.name }}_all{{ ": " ~ x.type if x.access == "write" else " = load_%s(%s_at)" % (x.name, x.name) }};
{% endfor %}
{% for part in "xyzw"[:width] %}
  {% for x in operands if x.access != "write" %}
    {{ x.name }} = {{ x.name }}_all{{ "." ~ part if x.vector > 1 else "" }};
  {% endfor %}
    apply();
  {% for x in operands if x.access != "read" %}
    {{ x.name }}_all{{ "." ~ part if x.vector > 1 else "" }} = {{ x.name }};
  {% endfor %}
{% endfor %}
{% for x in operands if x.access != "read" %}
    store_{{ x.name }}({{ x.name }}_at, {{ x.name }}_all);
{% endfor %}
}
