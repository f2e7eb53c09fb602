// Decoding's products, with no plan: each route reads its expert's matrix as a vector, and the gate may follow. The routes
// are neighbours in the launch, so those that share an expert meet its lines in the cache.
{% set GATED = ACTIVATION != "none" %}

fn expert_of(route: u32) -> u32 {
    let chosen = load_experts(route);
    return select(0u, u32(chosen), check_index(chosen, params.num_experts));
}

fn joined(sum: f32, route: u32, expert: u32, line: u32) -> f32 {
    return sum{{ " + load_bias(expert * params.lines + line)" if bias else "" }}{{ " + load_addend(route * params.lines + line)" if addend else "" }};
}

fn finish_route(route: u32, expert: u32, output: u32, first: f32, second: f32) {
    var y = joined(first, route, expert, output);
{% if GATED %}
    y = {{ ACTIVATION }}(y) * joined(second, route, expert, params.outputs + output);
{% endif %}
    store_result(route * params.outputs + output, y);
}

// @kernel routed_linear
// LANES invocations own an output.
{% from "common/row.wgsl" import frame, each with context %}
{% include "common/math.wgsl" %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.count * params.outputs, params.width);
    let route = row.index % params.count;
    let output = row.index / params.count;
    let expert = expert_of(route);
    let start = expert * params.expert_step + output * params.line_step;
    var first = Vec();
    var second = Vec();
{% call(item) each() %}
        let x = load_x(route / params.sharing * params.width + column);
        first += x * load_weight(start + column * params.column_step);
  {% if GATED %}
        second += x * load_weight(start + params.outputs * params.line_step + column * params.column_step);
  {% endif %}
{% endcall %}
    let sums = vec2(row_sum(total(first), lane), {{ "row_sum(total(second), lane)" if GATED else "0.0" }});
    if (row.leads) { finish_route(route, expert, output, sums.x, sums.y); }
}

// @kernel routed_quantized
// The dense loop for one row, which `place` points at a route. LANES invocations own OUTPUTS outputs.
{% set GROUPED, M, norm_weight = true, 1, none %}
var<private> own_route: u32;
var<private> own_row: u32;
var<private> owner: u32;

fn place(group: u32, lane: u32) -> u32 {
    let item = (group * WORKGROUP + lane) / {{ LANES }}u;
    own_route = item % params.count;
    own_row = own_route / params.sharing;
    owner = expert_of(own_route);
    return item / params.count * {{ OUTPUTS }}u;
}

fn first_line() -> u32 { return owner * params.lines; }

fn finish(first: u32, item: u32) {
    if (first + item < params.outputs) {
        finish_route(own_route, owner, first + item, whole(item), {{ "whole(%du + item)" % OUTPUTS if GATED else "0.0" }});
    }
}
{% include "quantized/gemv.wgsl" %}
