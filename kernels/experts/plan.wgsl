// A stable counting sort of the routes by expert. An invocation owns one expert's routes within one chunk, and its
// neighbours read the same route at the same time, so there are no atomics and no barriers.

// @kernel moe_count
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.chunks * params.num_experts) { return; }
    let begin = i / params.num_experts * params.chunk;
    var found = 0;
    for (var route = begin; route < min(begin + params.chunk, params.count); route++) {
        found += i32(u32(load_experts(route)) == i % params.num_experts);
    }
    store_tallies(i, found);
}

// @kernel moe_scan
// An invocation owns an expert, and adds up its chunks.
fn run(group: u32, lane: u32) {
    let expert = group * WORKGROUP + lane;
    if (expert >= params.num_experts) { return; }
    var sum = 0;
    for (var at = expert; at < params.chunks * params.num_experts; at += params.num_experts) {
        store_earlier(at, sum);
        sum += load_tallies(at);
    }
    store_counts(expert, sum);
}

// @kernel moe_place
fn padded(count: u32) -> u32 { return (count + params.multiple - 1u) / params.multiple * params.multiple; }

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.chunks * params.num_experts) { return; }
    let expert = i % params.num_experts;
    let begin = i / params.num_experts * params.chunk;
    var start = 0u;
    var used = 0u;
    for (var other = 0u; other < params.num_experts; other++) {
        let size = padded(u32(load_counts(other)));
        start += select(0u, size, other < expert);
        used += size;
    }
    var row = start + u32(load_earlier(i));
    for (var route = begin; route < min(begin + params.chunk, params.count); route++) {
        let chosen = load_experts(route);
        if (u32(chosen) == expert) {
            store_routes(row, i32(route));
            store_rows(route, i32(row));
            row++;
        } else if (expert == 0u && !check_index(chosen, params.num_experts)) {
            store_rows(route, -1);
        }
    }
    for (var spare = used + i; spare < params.capacity; spare += params.chunks * params.num_experts) { store_routes(spare, -1); }
    if (i / params.num_experts + 1u < params.chunks) { return; }
    for (; row < padded(row); row++) { store_routes(row, -1); }
    store_offsets(expert, i32(row));
}
