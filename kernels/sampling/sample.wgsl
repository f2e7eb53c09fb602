// Draws a token for each row of logits. The penalty and the suppression edit a float32 copy first.
{% include "common/math.wgsl" %}

// @kernel penalize
// An invocation owns one previous token. Repeats write the same value, so the penalty counts once.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let token = load_previous(i);
    if (!check_index(token, params.width)) { return; }
    let at = i / params.per_row * params.width + u32(token);
    let logit = load_logits(at);
    store_scores(at, select(logit * params.penalty, logit / params.penalty, logit > 0.0));
}

// @kernel suppress
// An invocation owns one suppressed token of one row.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    store_scores(i / params.per_row * params.width + u32(load_banned(i % params.per_row)), -infinity());
}

// @kernel draw
// A workgroup owns a row. Nothing is sorted: tokens are ranked by (score, earlier index), and top-k and
// top-p each find their last rank one bit at a time. The draw is the argmax of the scores plus Gumbel noise.
{% from "common/row.wgsl" import frame, each with context %}
{% include "common/random.wgsl" %}
{{ frame() }}

fn score(row: Row, column: u32) -> f32 { return load_scores(row.index * params.width + column); }

// Two words that compare as the tokens rank.
fn rank(value: f32, column: u32) -> vec2<u32> {
    let bits = select(bitcast<u32>(value), 0u, value == 0.0);
    return vec2(select(bits | 0x80000000u, ~bits, bits >= 0x80000000u), params.width - 1u - column);
}

fn reaches(a: vec2<u32>, b: vec2<u32>) -> bool { return a.x > b.x || (a.x == b.x && a.y >= b.y); }

// The invocation's four best tokens, in order. Against a bar that the last of them misses, it reads nothing again.
var<private> leaders: vec4<f32>;
var<private> leader_columns: vec4<u32>;

fn enter(value: f32, column: u32) {
    let beats = vec4(value) > leaders;
    let pushed = vec4(false, beats.xyz);
    leaders = select(leaders, select(vec4(value), leaders.xxyz, pushed), beats);
    leader_columns = select(leader_columns, select(vec4(column), leader_columns.xxyz, pushed), beats);
}

fn weight(value: f32, column: u32, bar: vec2<u32>, peak: f32, by_mass: bool) -> f32 {
    return select(0.0, select(1.0, exp((value - peak) / params.temperature), by_mass), reaches(rank(value, column), bar));
}

// The number, or the unnormalised probability, of the tokens that rank at `bar` or above.
fn weight_from(row: Row, lane: u32, bar: vec2<u32>, peak: f32, by_mass: bool) -> f32 {
    var own = 0.0;
    if (reaches(rank(leaders.w, leader_columns.w), bar)) {
{% call(item) each() %}
        own += weight(score(row, column), column, bar, peak, by_mass);
{% endcall %}
    } else {
{% for n in "xyz" %}
        own += weight(leaders.{{ n }}, leader_columns.{{ n }}, bar, peak, by_mass);
{% endfor %}
    }
    return row_sum(own, lane);
}

fn higher(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, reaches(a, b)); }

// The highest bar that keeps a weight of `goal`, which `least` is known to keep.
fn bar_for(row: Row, lane: u32, least: vec2<u32>, goal: f32, peak: f32, by_mass: bool) -> vec2<u32> {
    var bar = vec2(0u);
    let index_bits = 32u - countLeadingZeros(params.width - 1u);
    for (var turn = 0u; turn < 32u + index_bits; turn++) {
        let bit = select(vec2(0u, 1u << (index_bits + 31u - turn)), vec2(0x80000000u >> turn, 0u), turn < 32u);
        if (weight_from(row, lane, higher(bar | bit, least), peak, by_mass) >= goal) { bar |= bit; }
    }
    return higher(bar, least);
}

fn run(group: u32, lane: u32) {
    var row = row_of(group, lane, params.rows, params.width);
    let random = params.temperature > 0.0;
    leaders = vec4(-infinity());
{% call(item) each() %}
        let value = score(row, column);
        if (is_nan(value)) { report_invalid(); }
        enter(value, column);
{% endcall %}
    let peak = row_max(leaders.x, lane);
    if (row.leads && peak < LOWEST) { report_invalid(); }
    var bar = vec2(0u);
    if (random && params.top_k > 0u && params.top_k < params.width) {
        bar = bar_for(row, lane, bar, f32(params.top_k), peak, false);
    }
    if (random && params.top_p < 1.0) {
        bar = bar_for(row, lane, bar, max(params.top_p * weight_from(row, lane, bar, peak, true), 1e-30), peak, true);
    }
    var best = select(leaders.x, -infinity(), random);
    var choice = select(leader_columns.x, params.width, random);
    row.end = select(0u, row.end, random);
{% call(item) each() %}
        var value = score(row, column);
        var kept = reaches(rank(value, column), bar);
        if (kept && params.min_p > 0.0 && value < peak) {
            kept = exp((value - peak) / params.temperature) >= params.min_p;
        }
        if (kept && value < infinity()) {
            let bits = random_bits(vec2(params.key_low, params.key_high), vec2(column, row.index));
            value = (value - peak) / params.temperature - log(exponential(open_unit(bits.x)));
        }
        if (kept && value > best) {
            best = value;
            choice = column;
        }
{% endcall %}
    let winning = row_max(best, lane);
    let first = u32(-row_max(-f32(select(params.width, choice, best == winning)), lane));
    if (row.leads) { store_tokens(row.index, i32(first % params.width)); }
}
