// The least, greatest and mean of a tensor's finite elements, and its counts of NaNs and infinities. LANES invocations
// own a chunk. A second launch, with `earlier` bound, does the same over the chunks' results.
{% from "common/row.wgsl" import frame, each, reducer with context %}
{% include "common/math.wgsl" %}
{{ frame() }}
{{ reducer("row_count", "Add", "i32") }}

fn run(group: u32, lane: u32) {
    var row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
    row.end = min(row.end, params.count - start);
    var bounds = vec2(LOWEST);  // the least is negated
    var sum = 0.0;
    var odd = vec2(0);
{% call(item) each() %}
  {% if earlier %}
        bounds = max(bounds, vec2(-load_input(3u * column), load_input(3u * column + 1u)));
        sum += load_input(3u * column + 2u);
        odd += vec2(load_earlier(2u * column), load_earlier(2u * column + 1u));
  {% else %}
        let x = f32(load_input(start + column));
        let size = bitcast<u32>(x) & 0x7fffffffu;
        odd += vec2(i32(size > 0x7f800000u), i32(size == 0x7f800000u));
        if (size < 0x7f800000u) {
            bounds = max(bounds, vec2(-x, x));
            sum += x * params.share;  // scaled first, so that it cannot overflow
        }
  {% endif %}
{% endcall %}
    var found = vec3(-row_max(bounds.x, lane), row_max(bounds.y, lane), row_sum(sum, lane));
    odd = vec2(row_count(odd.x, lane), row_count(odd.y, lane));
{% if earlier %}
    let finite = params.elements - u32(odd.x + odd.y);
    found.z *= f32(params.elements) / f32(max(finite, 1u));
    if (finite == 0u) { found = vec3(not_a_number()); }
{% endif %}
    if (row.leads) {
        for (var i = 0u; i < 3u; i++) { store_values(3u * row.index + i, found[i]); }
        for (var i = 0u; i < 2u; i++) { store_counts(2u * row.index + i, odd[i]); }
    }
}
