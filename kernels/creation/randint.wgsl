// Integers from `low` to `low + last`. An invocation owns one. It draws again if its bits fall in the last round of
// that range, which is incomplete, so every value is exactly as likely.
{% include "common/random.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    for (var attempt = 0u; attempt < 64u; attempt++) {  // more than half of all attempts succeed
        let bits = random_bits(vec2(params.key_low, params.key_high), vec2(i, attempt)).x;
        let above = select(bits % max(params.last + 1u, 1u), bits, params.last == 0xffffffffu);
        if (bits - above <= ~params.last || attempt == 63u) {
            store_result(i, result_t(params.low + bitcast<i32>(above)));
            break;
        }
    }
}
