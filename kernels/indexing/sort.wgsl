// With no float atomics, a scatter sorts its indices first, and then each output sums its own run of them in a
// fixed order. topk uses the same sort.

// @kernel best_of_blocks
// A quick first pass, where only the first few keys of a row are wanted. An invocation owns `span` keys, and inserts each
// into a sorted list of KEPT that stays in registers.
{% from "common/order.wgsl" import order_key %}
{{ order_key(keys, "i32" if V == 1 else "vec4<i32>", DESCENDING) }}
var<private> best: array<i32, {{ KEPT }}>;
var<private> places: array<i32, {{ KEPT }}>;

// It goes behind its equals. An unused place in the list holds -1, and anything goes before that.
fn insert(key: i32, place: u32) {
{% for i in range(KEPT) %}
    let before{{ i }} = key < best[{{ i }}] || places[{{ i }}] < 0;
{% endfor %}
{% for i in range(KEPT) | reverse %}
  {% for list, own in (("best", "key"), ("places", "i32(place)")) %}
    {{ list }}[{{ i }}] = select({{ list }}[{{ i }}], {{ "select(%s, %s[%d], before%d)" % (own, list, i - 1, i - 1) if i else own }}, before{{ i }});
  {% endfor %}
{% endfor %}
}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let row = item / params.blocks;
    let begin = item % params.blocks * params.span;
    let end = min(begin + params.span, params.length);
{% for i in range(KEPT) %}
    places[{{ i }}] = -1;
{% endfor %}
    for (var i = begin; i < end; i += {{ 2 * V }}u) {
        let more = i + {{ V }}u < end;
        let first = order_key(load_keys(row * params.length + i));
        let second = order_key(load_keys(row * params.length + select(i, i + {{ V }}u, more)));
{% for n in range(V) %}
        insert(first{{ "[%d]" % n if V > 1 else "" }}, i + {{ n }}u);
{% endfor %}
        if (more) {
{% for n in range(V) %}
            insert(second{{ "[%d]" % n if V > 1 else "" }}, i + {{ V + n }}u);
{% endfor %}
        }
    }
    let at = row * params.left + item % params.blocks * params.keep;
{% for i in range(KEPT) %}
    if ({{ i }}u < min(params.keep, end - begin)) {
        store_sorted_keys(at + {{ i }}u, load_single_keys(row * params.length + u32(places[{{ i }}])));
        store_sorted_places(at + {{ i }}u, places[{{ i }}]);
    }
{% endfor %}
}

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
{% call each("begin", "end") %}
        own += load_values(first + u32(load_places(row)) * params.width);
{% endcall %}
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, sum{{ " + load_addend(item)" if addend else "" }}); }
}
