// Writes new keys and values, of [batch, heads, tokens, depth], into their pages. An invocation owns V neighbouring
// features of one of each.

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let row = i / params.depth;
    let head = row / params.tokens;
    let sequence = head / params.kv_heads;
    let length = load_lengths(sequence);
    let later = params.tokens - row % params.tokens;
    if (!check_index(length, params.capacity + 1u) || u32(length) < later) { return; }
    let position = u32(length) - later;
    let page = load_page_table((sequence * params.capacity + position) / params.page_size);
    if (!check_index(page, params.pages)) { return; }
    let slot = u32(page) * params.page_size + position % params.page_size;
    let at = (slot * params.kv_heads + head % params.kv_heads) * params.depth + i % params.depth;
    store_key_pages(at, load_key(i));
    store_value_pages(at, load_value(i));
}
