// A binary search of a sorted row. One invocation owns one element of input.
{% include "common/math.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let x = T(load_input(i));
    let row = i / params.per_row * params.width;
    var low = 0u;
    var high = params.width;
    while (low < high) {
        let middle = (low + high) / 2u;
        let met = T(load_sorted_sequence(row + middle));
        let is_before = (x < met || (x == met && params.past_equals == 0u)) && !is_nan(f32(x)) && !is_nan(f32(met));
        if (is_before) { high = middle; } else { low = middle + 1u; }
    }
    store_result(i, i32(low));
}
