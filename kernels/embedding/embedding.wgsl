// Rows of a table picked by index, and the gradient of the table. With no float atomics, the gradient
// sorts the indices first, and then each row sums its own run of them in a fixed order.

// @kernel embedding
// An invocation owns V neighbouring outputs.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let index = load_input(i / params.width);
    var value = result_t();
    if (check_index(index, params.rows)) { value = load_weight(u32(index) * params.width + i % params.width); }
    store_result(i, value);
}

// @kernel merge_runs
// One pass of a stable merge sort: sorted runs of `span` keys become runs 16 times as long. An invocation
// owns a key, and finds its place by a binary search in each of the 16 runs.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let key = load_keys(i);
    let own = i / params.span;
    let first = own / 16u * 16u;
    var place = first * params.span;
    for (var other = first; other < first + 16u && other * params.span < params.count; other++) {
        let begin = other * params.span;
        var low = select(begin, i, other == own);
        var high = select(min(begin + params.span, params.count), i, other == own);
        while (low < high) {
            let middle = (low + high) / 2u;
            let found = load_keys(middle);
            if (found < key || (found == key && other < own)) { low = middle + 1u; } else { high = middle; }
        }
        place += low - begin;
    }
    store_sorted_keys(place, key);
    store_sorted_places(place, {{ "load_places(i)" if places else "i32(i)" }});
}

// @kernel sum_by_key
// PARTS invocations own V neighbouring columns of a table row, and add the gradient rows that have its key.
{% from "common/column.wgsl" import frame, each with context %}
{{ frame() }}

fn keys_below(key: i32) -> u32 {
    var low = 0u;
    var high = params.key_count;
    while (low < high) {
        let middle = (low + high) / 2u;
        if (load_keys(middle) < key) { low = middle + 1u; } else { high = middle; }
    }
    return low;
}

fn run(group: u32, lane: u32) {
    let item = item_of(group, lane);
    let key = i32(item / params.width);
    let column = item % params.width;
    let begin = keys_below(key);
    var end = 0u;
    if (item < params.count && key != params.skip && begin < params.key_count && load_keys(begin) == key) {
        end = keys_below(key + 1);
    }
    var own = Vec();
{% call each("begin", "end") %}
        own += load_values(u32(load_places(row)) * params.width + column);
{% endcall %}
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, sum{{ " + load_addend(item)" if addend else "" }}); }
}
