{# What every attention kernel shares: which head it works on, which keys a query sees, and the score.
   Q, K and V are [batch, heads, tokens, features] with any strides but the last. Everything that the
   kernels write, and the output's gradient, is dense [batch, tokens, heads, features]. #}
{% include "attention/scores.wgsl" %}

// Where a head's first token is in each tensor. `query_row` and `key_row` count rows of the dense tensors.
struct Head { index: u32, query: u32, key: u32, value: u32, mask: u32, query_row: u32, key_row: u32 }

fn head_of(index: u32) -> Head {
    let batch = index / params.heads;
    let head = index % params.heads;
    let shared_head = head / {{ SHARING }}u;
    return Head(
        index,
        batch * params.query_batch + head * params.query_head,
        batch * params.key_batch + shared_head * params.key_head,
        batch * params.value_batch + shared_head * params.value_head,
        batch * params.mask_batch + head * params.mask_head,
        batch * params.queries * params.heads + head,
        batch * params.keys * params.heads + head,
    );
}

// The keys that queries from `first` up to `last` may see, as [begin, end).
fn keys_for(first: u32, last: u32) -> vec2<u32> {
{% if CAUSAL %}
    return vec2(max(first + 1u, params.window) - params.window, min(last + 1u, params.keys));
{% else %}
    return vec2(0u, params.keys);
{% endif %}
}

// The queries that may see keys from `first` up to `last`, as [begin, end).
fn queries_for(first: u32, last: u32) -> vec2<u32> {
{% if CAUSAL %}
    return vec2(first, min(last + params.window, params.queries));
{% else %}
    return vec2(0u, params.queries);
{% endif %}
}

{% if spans %}
// The same, within the examples of those tokens.
fn example_keys_for(head: Head, first: u32, last: u32) -> vec2<u32> {
    let span = keys_for(first, last);
    return vec2(max(span.x, example_start(head.index, first)), span.y);
}

fn example_queries_for(head: Head, first: u32, last: u32) -> vec2<u32> {
    let span = queries_for(first, last);
    return vec2(span.x, min(span.y, example_end(head.index, last)));
}

{% endif %}
{% if DROPOUT %}
{% include "common/random.wgsl" %}

// What dropout multiplies a weight by. It is a function of the seed, so the gradients draw it again. These are the draws
// of the op `dropout` over the whole score matrix, which stored runs rely on. Rows past 2^32 scores start another lap.
fn kept(head: Head, i: u32, j: u32) -> f32 {
    let row = head.index * params.queries + i;
    let lap = 0xffffffffu / params.keys;
    let place = row % lap * params.keys + j;
    let pair = random_bits(vec2(params.seed_low, params.seed_high), vec2(place / 2u, row / lap));
    let bits = select(pair.x, pair.y, place % 2u == 1u);
    return select(0.0, f32({{ 1 / (1 - DROPOUT) if DROPOUT < 1 else 0 }}), (bits >> 8u) >= {{ (DROPOUT * 2 ** 24) | round(0, "ceil") | int }}u);
}

{% endif %}
// The scaled and masked score of query i and key j, from their dot product. -inf where i cannot see j.
fn score_of(head: Head, i: u32, j: u32, product: f32) -> f32 {
    // With j > i, the unsigned difference wraps past any window.
    var seen = i < params.queries && j < params.keys{{ " && i - j < params.window" if CAUSAL else "" }};
{% if spans %}
    seen &= j >= example_start(head.index, i);
{% endif %}
    var score = {{ "capped(product * params.scale)" if SOFTCAP else "product * params.scale" }};
{% if mask %}
    if (seen) {
        let entry = load_mask(head.mask + i * params.mask_query + j * params.mask_key);
        {{ "seen = entry != 0;" if mask.dtype == "bool" else "score += entry;" }}
    }
{% endif %}
    return select(-infinity(), score, seen);
}

// One over a row's sum of weights. A query that sees nothing gives zeros.
fn normaliser(mass: f32) -> f32 { return select(1.0 / mass, 0.0, bitcast<u32>(mass) == 0u); }
