// RMS normalisation fused with what comes before or after it.
{% from "common/row.wgsl" import held with context %}

// @kernel gated_rms_norm, gated_rms_norm_backward
{% from "common/line.wgsl" import frame, each, sum_of_squares, summed with context %}
{% from "common/lanewise.wgsl" import lanewise %}
{% include "common/math.wgsl" %}
{{ frame() }}
{{ lanewise("silu", V) }}
{{ lanewise("silu_slope", V) }}

// @kernel gated_rms_norm
{% set load = "load_x(start + column)" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{% set holds = {"gates": "load_gate(start + column)", "values": load} %}
{{ sum_of_squares(holds) }}
    let scale = inverseSqrt(squares / f32(params.width) + params.eps);
    if (row.leads) { store_scales(row.index, scale); }
{% call(item) each() %}
        let opening = silu_of({{ held("gates", "load_gate(start + column)", item) }});
        store_result(start + column, {{ held("values", load, item) }} * scale * load_weight(column) * opening);
{% endcall %}
}

// @kernel gated_rms_norm_backward
{% set normed, weighted = "(load_x(start + column) * scale)", "(load_grad(start + column) * load_weight(column))" %}
{% set opening = "load_gate(start + column)" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
    let scale = load_scales(row.index);
{% set holds = {"values": normed, "grads": weighted, "gates": opening} %}
{% call(item) summed("sum", holds) %}
        own += {{ held("grads", weighted, item) }} * {{ held("values", normed, item) }} * silu_of({{ held("gates", opening, item) }});
{% endcall %}
    let along = sum / f32(params.width);
{% call(item) each() %}
        let y = {{ held("values", normed, item) }};
        let g = {{ held("grads", weighted, item) }};
        let z = {{ held("gates", opening, item) }};
        store_of_gate(start + column, g * y * silu_slope_of(z));
        store_of_x(start + column, (g * silu_of(z) - y * along) * scale);
{% endcall %}
}

// @kernel projected_rms_norm
// The norm needs a whole row of the product, so one workgroup computes it, with whole outputs to each invocation.
{% from "common/row.wgsl" import frame, each, sum_of_squares with context %}
{{ frame() }}

fn project(row: u32, column: u32) -> f32 {
    var sum = x_t(0);
    for (var k = 0u; k < params.depth; k += {{ x.vector }}u) {
        sum += load_x(row * params.depth + k) * load_weight(column * params.depth + k);
    }
    return {{ "(sum.x + sum.y) + (sum.z + sum.w)" if x.vector == 4 else "sum" }};
}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{{ sum_of_squares("values", "project(row.index, column)") }}
    let scale = inverseSqrt(squares / f32(params.width) + params.eps);
{% call(item) each() %}
        let y = values[{{ item }}] * scale * (params.shift + load_norm_weight(column));
        store_result(start + column, y{{ " + load_residual(start + column)" if residual else "" }});
{% endcall %}
}
