// Dropout. The mask is a function of the key, so the gradient draws it again rather than storing it.
// An invocation owns V neighbouring elements.
{% include "common/random.wgsl" %}
{% include "common/vector.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    let key = vec2(params.key_low, params.key_high);
    let first = random_bits(key, vec2(i / 2u, 0u));
{% if V == 4 %}
    let draws = Vec(vec4(first, random_bits(key, vec2(i / 2u + 1u, 0u))) >> vec4(8u));
{% else %}
    let draws = f32(first[i % 2u] >> 8u);
{% endif %}
    store_result(i, load_input(i) * select(Vec(), Vec(params.scale), draws >= Vec(params.cut)));
}
