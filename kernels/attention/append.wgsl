// Writes new keys and values into their pages.

const NOWHERE = 0xffffffffu;

// Where one head of a new token starts in the pages. A token before its sequence's first position goes nowhere.
fn place_of(sequence: u32, token: u32, head: u32) -> u32 {
    let length = load_lengths(sequence);
    let later = params.tokens - token;
    if (!check_index(length, params.capacity + 1u) || u32(length) < later) { return NOWHERE; }
    let position = u32(length) - later;
    let page = load_page_table((sequence * params.capacity + position) / params.page_size);
    if (!check_index(page, params.pages)) { return NOWHERE; }
    return ((u32(page) * params.page_size + position % params.page_size) * params.kv_heads + head) * params.depth;
}

// @kernel paged_append
// They come as [batch, heads, tokens, depth]. An invocation owns V neighbouring features of one of each.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let row = i / params.depth;
    let head = row / params.tokens;
    let start = place_of(head / params.kv_heads, row % params.tokens, head % params.kv_heads);
    if (start == NOWHERE) { return; }
    store_key_pages(start + i % params.depth, load_key(i));
    store_value_pages(start + i % params.depth, load_value(i));
}

// @kernel rope_append
// They come packed behind the queries, and the queries and keys are rotated on the way. An invocation owns one pair of
// features, paired as in rotary/rope.wgsl.
{% include "common/turns.wgsl" %}

fn run(group: u32, lane: u32) {
    let pair = group * WORKGROUP + lane;
    if (pair >= params.count) { return; }
    let half = params.depth / 2u;
    let row = pair / half;
    let i = pair % half;
    let all_heads = params.heads + 2u * params.kv_heads;
    let head = row % all_heads;
    let token = row / all_heads % params.tokens;
    let sequence = row / all_heads / params.tokens;
{% set i, half = ("feature", "gap") if TURNING else ("i", "half") %}
{% if TURNING %}
    let feature = select(i + {{ TURNING }}u, i, i < {{ TURNING }}u);
    let gap = select(half - {{ TURNING }}u, {{ TURNING }}u, i < {{ TURNING }}u);
{% endif %}
    let x = vec2(load_packed(row * params.depth + {{ i }}), load_packed(row * params.depth + {{ half }} + {{ i }}));
    let position = u32(max(load_lengths(sequence) - i32(params.tokens - token), 0));
    let turn = cos_sin(turns_of(position, bitcast<u32>(load_frequencies(i)), bitcast<u32>(load_frequencies(half + i))));
    let turned = vec2(x.x * turn.x - x.y * turn.y, x.x * turn.y + x.y * turn.x){% if AMPLITUDE != 1 %} * {{ "select(1.0, %s, i < %du)" % (AMPLITUDE, TURNING) if TURNING else AMPLITUDE }}{% endif %};
    if (head < params.heads) {
        let at = ((sequence * params.heads + head) * params.tokens + token) * params.depth + {{ i }};
        store_query(at, turned.x);
        store_query(at + {{ half }}, turned.y);
        return;
    }
    let start = place_of(sequence, token, (head - params.heads) % params.kv_heads);
    if (start == NOWHERE) { return; }
    if (head < params.heads + params.kv_heads) {
        store_key_pages(start + {{ i }}, turned.x);
        store_key_pages(start + {{ half }} + {{ i }}, turned.y);
    } else {
        store_value_pages(start + {{ i }}, x.x);
        store_value_pages(start + {{ half }} + {{ i }}, x.y);
    }
}
