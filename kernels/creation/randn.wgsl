// Standard normal values by the Box-Muller transform. An invocation owns two neighbouring outputs.
{% include "common/random.wgsl" %}
{% include "common/turns.wgsl" %}

fn run(group: u32, lane: u32) {
    let pair = group * WORKGROUP + lane;
    if (2u * pair >= params.count) { return; }
    let bits = random_bits(vec2(params.key_low, params.key_high), vec2(pair, 0u));
    let values = sqrt(2.0 * exponential(open_unit(bits.x))) * cos_sin(bits.y);
    store_result(2u * pair, values.x);
    if (2u * pair + 1u < params.count) { store_result(2u * pair + 1u, values.y); }
}
