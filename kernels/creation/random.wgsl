// Random values. An invocation owns two neighbouring outputs.
{% include "common/random.wgsl" %}

fn run(group: u32, lane: u32) {
    let pair = group * WORKGROUP + lane;
    if (2u * pair >= params.count) { return; }
    let values = two_values(random_bits(vec2(params.key_low, params.key_high), vec2(pair, 0u)));
    store_result(2u * pair, values.x);
    if (2u * pair + 1u < params.count) { store_result(2u * pair + 1u, values.y); }
}

// @kernel randn
// The Box-Muller transform.
{% include "common/turns.wgsl" %}
fn two_values(bits: vec2<u32>) -> vec2<f32> { return sqrt(2.0 * exponential(open_unit(bits.x))) * cos_sin(bits.y); }

// @kernel rand
// Only as many bits as the dtype holds, so that no value rounds up to 1.
const DIGITS = {{ {"float32": 24, "float16": 11, "bfloat16": 8}[result.dtype] }}u;
fn two_values(bits: vec2<u32>) -> vec2<f32> { return vec2<f32>(bits >> vec2(32u - DIGITS)) / f32(1u << DIGITS); }

// @kernel rand_exponential
fn two_values(bits: vec2<u32>) -> vec2<f32> {
    return vec2(exponential(open_unit(bits.x)), exponential(open_unit(bits.y)));
}
