// Rotations by angles that are summed along a sequence.
{% include "common/turns.wgsl" %}
{% include "common/math.wgsl" %}
{% include "common/wide.wgsl" %}

// a * b radians in turns of 2^32, to 30 bits. A float's 24 would err alike at each token, and so add up.
fn turns_in(a: f32, b: f32) -> u32 {
    let bits = bitcast<vec2<u32>>(vec2(a, b));
    let fractions = (bits << vec2(8u)) | vec2(0x80000000u);
    let size = high_product(high_product(fractions.x, fractions.y), 0xa2f9836eu);  // 2 / pi
    let shift = i32((bits.x >> 23u) & 0xffu) + i32((bits.y >> 23u) & 0xffu) - 254;
    var turns = 0u;
    if (shift >= 0 && shift < 32) { turns = size << u32(shift); }
    if (shift < 0 && shift >= -32) { turns = ((size >> u32(-1 - shift)) + 1u) >> 1u; }
    return select(turns, 0u - turns, (bits.x ^ bits.y) >= 0x80000000u);
}

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u; }

// @kernel running_phases
// An invocation has one angle of a chunk. The sums are integers, which drop whole turns as they wrap and never round.
// Without `phases` it leaves the chunk's total, and with them it starts from the totals of the earlier chunks.
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let chunk = item / params.width % params.chunks;
    let sequence = item / params.width / params.chunks;
    var sum = 0u;
{% if phases %}
    for (var back = 1u; back <= chunk; back++) { sum += bitcast<u32>(load_totals(item - back * params.width)); }
{% endif %}
    for (var t = chunk * params.chunk; t < min((chunk + 1u) * params.chunk, params.tokens); t++) {
        let at = (sequence * params.tokens + t) * params.width + item % params.width;
        let angle = load_angles(at);
        let dt = load_dt(at / params.pairs);
        sum += turns_in(angle, dt);
{% if phases %}
        store_phases(at, select(not_a_number(), f32(bitcast<i32>(sum)) * 1.4629180792671596e-9, is_finite(angle * dt)));
{% endif %}
    }
{% if not phases %}
    store_totals(item, bitcast<i32>(sum));
{% endif %}
}

// @kernel rotate_pairs
fn rotated(pair: vec2<f32>, row: u32, index: u32) -> vec2<f32> {
    if (index >= params.pairs) { return pair; }
    let phase = load_phases(row * params.pairs + index);
    let by = select(vec2(not_a_number()), cos_sin(turns_in(phase, 1.0)), is_finite(phase));
    return vec2(pair.x * by.x - pair.y * by.y, pair.x * by.y + pair.y * by.x);
}

// An invocation has two pairs of one head.
fn run(group: u32, lane: u32) {
    let at = 4u * (group * WORKGROUP + lane);
    if (at >= params.count) { return; }
    let row = at / params.width;
    let column = at % params.width;
    let pairs = load_x(row / params.share * params.width + column);
    store_result(at, vec4(rotated(pairs.xy, row, column / 2u), rotated(pairs.zw, row, column / 2u + 1u)));
}
