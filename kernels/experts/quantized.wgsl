// A few rows to a group times quantised matrices: the dense loop for one row, which `place` points at a row and its matrix.
{% set GROUPED, M, ACTIVATION, norm_weight = true, 1, "none", none %}
{% include "experts/groups.wgsl" %}
{% include "experts/checked.wgsl" %}
var<private> own_row: u32;
var<private> owner: u32;

// The first of the outputs that these LANES invocations own.
fn place(group: u32, lane: u32) -> u32 {
    check_offsets(group, lane);
    let item = (group * WORKGROUP + lane) / {{ LANES }}u;
    let items = (params.outputs + {{ OUTPUTS - 1 }}u) / {{ OUTPUTS }}u;
    own_row = min(item / items, params.rows - 1u);
    owner = group_at(own_row, 1u, 0u);
    return (item - own_row * items) * {{ OUTPUTS }}u;
}

fn first_line() -> u32 { return min(owner, params.num_groups - 1u) * params.outputs; }

fn finish(first: u32, item: u32) {
    if (first + item >= params.outputs) { return; }
    let at = own_row * params.outputs + first + item;
    let sum = whole(item){{ " + load_bias(first_line() + first + item)" if bias else "" }};
    store_result(at, select(0.0, sum, owner < params.num_groups){{ " + load_addend(at)" if addend else "" }});
}
{% include "quantized/gemv.wgsl" %}
