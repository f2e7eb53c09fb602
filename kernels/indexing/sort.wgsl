// With no float atomics, a scatter sorts its indices first, and then each output sums its own run of them in a
// fixed order. topk uses the same sort.

// @kernel merge_runs
// One pass of a stable merge sort of each row: 16 sorted runs of `span` keys become one, cut to `kept` keys. An
// invocation owns a key, and finds its place by a binary search in each of the 16 runs.
{% from "common/order.wgsl" import order_key %}
{{ order_key(keys, "i32", DESCENDING) }}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let row = item / params.length;
    let start = row * params.length;
    let i = item - start;
    let key = order_key(load_keys(item));
    let own = i / params.span;
    let first = own / 16u * 16u;
    var place = i - own * params.span;
    for (var other = first; other < first + 16u && other * params.span < params.length && place < params.kept; other++) {
        let begin = other * params.span;
        var low = begin;
        var high = select(min(begin + min(params.span, params.kept - place), params.length), begin, other == own);
        while (low < high) {
            let middle = (low + high) / 2u;
            let found = order_key(load_keys(start + middle));
            if (found < key || (found == key && other < own)) { low = middle + 1u; } else { high = middle; }
        }
        place += low - begin;
    }
    if (place >= params.kept) { return; }
    let at = row * params.left + own / 16u * params.kept + place;
    store_sorted_keys(at, load_keys(item));
    store_sorted_places(at, {{ "load_places(item)" if places else "i32(i)" }});
}

// @kernel sum_by_key
// PARTS invocations own V neighbouring columns of a result row, and add the rows of values that have its key.
{% from "common/column.wgsl" import frame, each with context %}
{{ frame("result_t") }}
{% if result.dtype == "int32" %}
{% from "common/integers.wgsl" import carry %}
{% include "common/integers.wgsl" %}
{{ carry("i32") }}
{% endif %}

fn keys_below(start: u32, key: i32) -> u32 {
    var low = start;
    var high = start + params.key_count;
    while (low < high) {
        let middle = (low + high) / 2u;
        if (load_keys(middle) < key) { low = middle + 1u; } else { high = middle; }
    }
    return low;
}

fn run(group: u32, lane: u32) {
    let item = item_of(group, lane);
    let batch = item / params.width / params.rows;
    let key = i32(item / params.width - batch * params.rows);
    let start = batch * params.key_step;
    var begin = 0u;
    var end = 0u;
    if (item < params.count && params.key_count > 0u) {
        begin = keys_below(start, key);
        if (key != params.skip && begin < start + params.key_count && load_keys(begin) == key) { end = keys_below(start, key + 1); }
{% if CHECKED %}
        if (key == 0 && check_index(load_keys(start), params.rows)) { check_index(load_keys(start + params.key_count - 1u), params.rows); }
{% endif %}
    }
    let first = batch * params.key_count * params.width + item % params.width;
    var own = result_t();
{% if result.dtype == "int32" %}
    var carried = 0;
  {% if addend %}
    if (leads(lane) && item < params.count) { own = load_addend(item); }
  {% endif %}
  {% call each("begin", "end") %}
        let term = load_values(first + u32(load_places(row)) * params.width);
        carried += carry(own, term);
        own += term;
  {% endcall %}
    let estimate = 0x1p32f * f32(column_sum(carried, lane)) + 0x1p16f * f32(column_sum(own >> 16u, lane));
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, checked(sum, estimate)); }
{% else %}
{% call each("begin", "end") %}
        own += load_values(first + u32(load_places(row)) * params.width);
{% endcall %}
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, sum{{ " + load_addend(item)" if addend else "" }}); }
{% endif %}
}
