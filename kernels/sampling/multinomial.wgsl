// Draws from rows of weights. In every kernel an invocation owns one element of what it writes.
{% include "common/math.wgsl" %}

fn is_positive(x: f32) -> bool { return bitcast<u32>(x) - 1u < 0x7f7fffffu; }  // and finite
fn is_weight(x: f32) -> bool { return is_positive(x) || (bitcast<u32>(x) << 1u) == 0u; }

// @kernel multinomial_shares
// Independent draws search the running sums of each weight's share of 2^30. Sums of integers are exact in any order, so
// a weight of zero gets no room.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let weight = load_input(i);
    let total = load_totals(i / params.width);
    let valid = is_weight(weight) && is_positive(total);
    if (!valid) { report_invalid(); }
    store_scores(i, i32(select(0.0, round(min(weight / total, 1.0) * 0x1p30f), valid)));
}

// @kernel multinomial_search
{% include "common/random.wgsl" %}
{% include "indexing/search.wgsl" %}
{% include "common/wide.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let start = i / params.num_samples * params.width;
    let total = load_ends(start + params.width - 1u);
    if (total <= 0) { report_invalid(); }
    let bits = random_bits(vec2(params.key_low, params.key_high), vec2(i, 0u)).x;
    store_result(i, run_at(i32(high_product(bits, u32(total))), start, params.width));
}

// @kernel multinomial_race
// Without replacement, each index arrives after an exponential time with its weight as the rate, and the first are drawn.
// A score is minus the logarithm of that time. A second word fills the gaps between the earliest times, or long rows
// would have ties, which go to the lower index.
{% include "common/random.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let weight = load_input(i);
    if (!is_weight(weight)) { report_invalid(); }
    let bits = random_bits(vec2(params.key_low, params.key_high), vec2(i, 0u));
    let time = exponential(open_unit(bits.x)) + (open_unit(bits.y) - 0.5) * 0x1p-23f;
    store_scores(i, select(-infinity(), log(max(weight, 0x1p-126f)) - log(max(time, 0x1p-48f)), is_positive(weight)));
}

// @kernel multinomial_winners
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    if (bitcast<u32>(load_scores(i)) == 0xff800000u) { report_invalid(); }  // it never arrived
    store_result(i, load_places(i));
}
