// Between the tokens and their routes' rows. Every result has one owner, which gathers what it needs.

// @kernel moe_gather
// An invocation owns V neighbours in a row.
{% include "common/vector.wgsl" %}
{% include "experts/gathered.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    store_result(i, gathered(i / params.columns, i % params.columns));
    let route = load_routes(i / params.columns);
    if (route != -1) { _ = check_index(route, params.num_routes); }
}

// @kernel moe_combine
// An invocation owns V neighbours of a token. A bad row is tested for after the loads, so that they overlap.
{% include "common/vector.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    var sum = Vec();
    var highest = 0u;
    for (var rank = 0u; rank < {{ K }}u; rank++) {
        let route = i / params.columns * {{ K }}u + rank;
        let row = u32(load_rows(route));
        highest = max(highest, row);
        sum += load_input(min(row, params.capacity - 1u) * params.columns + i % params.columns){{ " * load_weights(route)" if weights else "" }};
    }
    _ = check_index(i32(highest), params.capacity);
    store_result(i, sum{{ " + load_residual(i)" if residual else "" }});
}

// @kernel moe_combine_backward
// LANES invocations own a route, and take the dot product of its row with its token's gradient.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.count, params.width);
    let start = min(u32(load_rows(row.index)), params.capacity - 1u) * params.width;
    var products = Vec();
{% call(item) each() %}
        products += load_input(start + column) * load_grad(row.index / params.k * params.width + column);
{% endcall %}
    let sum = row_sum(total(products), lane);
    if (row.leads) { store_result(row.index, sum); }
}
