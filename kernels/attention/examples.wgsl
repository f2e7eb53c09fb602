// Where each token's example starts and ends in its row. An invocation owns a token, and searches the row, which is sorted.

// The first token from `low` up to `high` whose example is later than `example`, or is that one too if `or_same`.
fn first_past(row: u32, low: u32, high: u32, example: i32, or_same: bool) -> i32 {
    var range = vec2(low, high);
    while (range.x < range.y) {
        let middle = (range.x + range.y) / 2u;
        let found = load_examples(row + middle);
        if (found > example || (or_same && found == example)) { range.y = middle; } else { range.x = middle + 1u; }
    }
    return i32(range.x);
}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let token = i % params.tokens;
    let example = load_examples(i);
    if (token > 0u && load_examples(i - 1u) > example) { report_invalid(); }
    let start = first_past(i - token, 0u, token, example, true);
    store_spans(2u * i, start);
    store_spans(2u * i + 1u, first_past(i - token, token + 1u, params.tokens, example, false));
    store_positions(i, i32(token) - start);
}
