// Attention over a paged cache, for decoding. In a long one, the keys that a query sees are cut into splits, so
// that even one query fills a GPU, and a second launch merges them.
{% include "attention/scores.wgsl" %}

// A row is a query of [batch, heads, tokens]. These are the first position that it sees, and the one after its own.
fn seen_by(row: u32) -> vec2<u32> {
    let length = min(u32(max(load_lengths(row / (params.heads * params.tokens)), 0)), params.capacity);
    let end = length - min(length, params.tokens - 1u - row % params.tokens);
    return vec2(end - min(end, params.window), end);
}

// @kernel paged_split, paged_whole
// Where the key and the value that a row reads at a position start, and whether their page exists.
struct Place { start: u32, valid: bool }

fn place_of(row: u32, position: u32) -> Place {
    let head = row / params.tokens;
    let page = load_page_table((head / params.heads * params.capacity + position) / params.page_size);
    let valid = check_index(page, params.pages);
    let slot = select(0u, u32(page), valid) * params.page_size + position % params.page_size;
    return Place((slot * params.kv_heads + head % params.heads / (params.heads / params.kv_heads)) * {{ D }}u, valid);
}

// @kernel paged_whole
// A workgroup owns a query that sees at most 1,024 keys. First an invocation scores whole keys; then PARTS invocations
// take turns along them, for each V neighbouring outputs.
{% from "common/row.wgsl" import reducer with context %}
{% from "common/column.wgsl" import frame, each with context %}
{{ frame() }}
{{ reducer("row_sum", "Add") }}
{{ reducer("row_max", "Max") }}
var<workgroup> weights: array<f32, 1024>;
var<workgroup> starts: array<u32, 1024>;

fn run(query: u32, lane: u32) {
    check_index(load_lengths(query / (params.heads * params.tokens)), params.capacity + 1u);
    let seen = seen_by(query);
    let length = seen.y - seen.x;
{% if sinks %}
    let sink = load_sinks(query / params.tokens % params.heads);
{% endif %}
    var own_peak = {{ "max(sink, LOWEST)" if sinks else "LOWEST" }};
    for (var key = lane; key < length; key += WORKGROUP) {
        let start = place_of(query, seen.x + key).start;
        var products = Vec();
        for (var column = 0u; column < {{ D }}u; column += V) {
            products += load_q(query * {{ D }}u + column) * load_key_pages(start + column);
        }
        starts[key] = start;
        weights[key] = {{ "capped(total(products) * params.scale)" if SOFTCAP else "total(products) * params.scale" }};
        own_peak = max(own_peak, weights[key]);
    }
    let peak = row_max(own_peak, lane);
    var own_mass = 0.0;
    for (var key = lane; key < length; key += WORKGROUP) {
        weights[key] = exp(weights[key] - peak);
        own_mass += weights[key];
    }
    let mass = row_sum(own_mass, lane){{ " + exp(sink - peak)" if sinks else "" }};
    let column = item_of(0u, lane);
    var mixed = Vec();
    let end = select(0u, length, column < {{ D }}u);
{% call each("0u", "end") %}
        mixed += weights[row] * load_value_pages(starts[row] + column);
{% endcall %}
    let sum = column_sum(mixed, lane);
    if (leads(lane) && column < {{ D }}u) { store_result(query * {{ D }}u + column, select(sum / mass, Vec(), length == 0u)); }
}

// @kernel paged_split
// LANES invocations own one split of one query, with an online softmax. The heads that share their keys are neighbours.
{% from "common/quad.wgsl" import frame, vector, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let share = share_of(group, lane, params.count);
    let head = share.index % params.heads;
    let token = share.index / params.heads % params.tokens;
    let split = share.index / (params.heads * params.tokens) % params.splits;
    let sequence = share.index / (params.heads * params.tokens * params.splits);
    let row = (sequence * params.heads + head) * params.tokens + token;
    let seen = seen_by(row);
    let begin = seen.x + split * params.chunk;
    let length = min(seen.y - min(seen.y, begin), params.chunk);
    var query: {{ vector(D) }};
    var mixed: {{ vector(D) }};
{% call(i) each(D) %}
        query[{{ i }}] = load_q(row * {{ D }}u + column) * params.scale;
{% endcall %}
    var peak = LOWEST;
    var mass = 0.0;
    let turns = {{ "subgroupMax(length)" if LANES > 1 else "length" }};
    for (var turn = 0u; turn < turns; turn++) {
        var keys: {{ vector(D) }};
        var values: {{ vector(D) }};
        var live = turn < length;
        if (live) {
            let place = place_of(row, begin + turn);
            live = place.valid;
{% call(i) each(D) %}
            keys[{{ i }}] = load_key_pages(place.start + column);
            values[{{ i }}] = load_value_pages(place.start + column);
{% endcall %}
        }
        var products = Vec();
{% call(i) each(D) %}
        products += query[{{ i }}] * keys[{{ i }}];
{% endcall %}
        let score = {{ "capped(whole(products))" if SOFTCAP else "whole(products)" }};
        if (live) {
            let higher = max(peak, score);
            let kept = exp(peak - higher);
            let weight = exp(score - higher);
{% call(i) each(D) %}
            mixed[{{ i }}] = mixed[{{ i }}] * kept + values[{{ i }}] * weight;
{% endcall %}
            mass = mass * kept + weight;
            peak = higher;
        }
    }
    if (!share.real || length == 0u) { return; }
    let at = row * params.splits + split;
{% call(i) each(D) %}
        store_partial(at * {{ D }}u + column, mixed[{{ i }}]);
{% endcall %}
    if (share.leads) {
        store_weights(2u * at, peak);
        store_weights(2u * at + 1u, mass);
    }
}

// @kernel paged_merge
// PARTS invocations own V neighbouring outputs. A query that sees nothing gives zeros.
{% include "common/vector.wgsl" %}
{% set ITEMS = THREADS // PARTS %}
struct Mix { sum: Vec, peak: f32, mass: f32 }
{% if PARTS > 1 %}
var<workgroup> parts: array<Mix, {{ THREADS }}>;
{% endif %}

fn merged(a: Mix, b: Mix) -> Mix {
    let peak = max(a.peak, b.peak);
    let weights = exp(vec2(a.peak, b.peak) - peak);
    return Mix(a.sum * weights.x + b.sum * weights.y, peak, a.mass * weights.x + b.mass * weights.y);
}

fn run(group: u32, lane: u32) {
    let item = (group * {{ ITEMS }}u + lane % {{ ITEMS }}u) * V;
    let row = min(item, params.count - 1u) / {{ D }}u;
    check_index(load_lengths(row / (params.heads * params.tokens)), params.capacity + 1u);
    let seen = seen_by(row);
    var mix = Mix(Vec(), LOWEST, 0.0);
    for (var split = lane / {{ ITEMS }}u; split * params.chunk < seen.y - seen.x; split += {{ PARTS }}u) {
        let at = row * params.splits + split;
        mix = merged(mix, Mix(load_partial(at * {{ D }}u + item % {{ D }}u), load_weights(2u * at), load_weights(2u * at + 1u)));
    }
{% if PARTS > 1 %}
    parts[lane] = mix;
    workgroupBarrier();
{% endif %}
    if (lane >= {{ ITEMS }}u || item >= params.count) { return; }
{% for part in range(1, PARTS) %}
    mix = merged(mix, parts[lane + {{ part * ITEMS }}u]);
{% endfor %}
{% if sinks %}
    mix = merged(mix, Mix(Vec(), load_sinks(row / params.tokens % params.heads), 1.0));
{% endif %}
    store_result(item, select(mix.sum / mix.mass, Vec(), seen.y == 0u));
}
