// The indexing of a map kernel. Each binding is a variable that holds one element, and the kernel's
// `apply()` reads and sets those. An invocation owns four neighbouring elements where the layouts
// allow vector loads, else one.
{% set width = operands | map(attribute="vector") | max %}
{% for x in operands %}
var<private> {{ x.name }}: {{ x.scalar }};
{% endfor %}

// The position of an element in the `rank` dimensions that are in use.
fn map_place(index: u32) -> vec4<u32> {
    var place = vec4(0u, 0u, 0u, index);
{% for outer, inner in (("z", "w"), ("y", "z"), ("x", "y"))[:rank - 1] %}
    place.{{ outer }} = place.{{ inner }} / params.map_shape.{{ inner }};
    place.{{ inner }} -= place.{{ outer }} * params.map_shape.{{ inner }};
{% endfor %}
    return place;
}

fn run(map_group: u32, map_lane: u32) {
    let map_first = (map_group * {{ turns }}u * WORKGROUP + map_lane) * {{ width }}u;
    if (map_first >= params.map_shape.x) { return; }
{% for turn in range(turns) %}
  {% if turn %}
    let map_index{{ turn }} = min(map_first + {{ turn * width }}u * WORKGROUP, params.map_shape.x - {{ width }}u);
  {% else %}
    let map_index0 = map_first;
  {% endif %}
    let map_at{{ turn }} = map_place(map_index{{ turn }});
  {% for x in operands %}
    let {{ x.name }}_at{{ turn }} = dot(map_at{{ turn }}, params.{{ x.name }}_strides);
    var {{ x.name }}_all{{ turn }}{{ ": " ~ x.type if x.access == "write" else " = load_%s(%s_at%d)" % (x.name, x.name, turn) }};
  {% endfor %}
{% endfor %}
{% for turn in range(turns) %}
  {% if turn %}
    if (map_first + {{ turn * width }}u * WORKGROUP >= params.map_shape.x) { return; }
  {% endif %}
  {% for part in "xyzw"[:width] %}
    {% for x in operands if x.access != "write" %}
    {{ x.name }} = {{ x.name }}_all{{ turn }}{{ "." ~ part if x.vector > 1 else "" }};
    {% endfor %}
    apply();
    {% for x in operands if x.access != "read" %}
    {{ x.name }}_all{{ turn }}{{ "." ~ part if x.vector > 1 else "" }} = {{ x.name }};
    {% endfor %}
  {% endfor %}
  {% for x in operands if x.access != "read" %}
    store_{{ x.name }}({{ x.name }}_at{{ turn }}, {{ x.name }}_all{{ turn }});
  {% endfor %}
{% endfor %}
}
