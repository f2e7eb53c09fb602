// RMS normalisation fused with what comes before or after it. LANES invocations own a row.
{% from "common/row.wgsl" import frame, each, hold, held, sum_of_squares with context %}
{% from "common/lanewise.wgsl" import lanewise %}
{% include "common/math.wgsl" %}
{{ frame() }}
{{ lanewise("silu", V) }}
{{ lanewise("silu_slope", V) }}

{# Defines `scale`, 1 / rms of the row that `load` reads, and holds that row as `values`. #}
{% macro measure(load, eps) %}
{{ sum_of_squares("values", load) }}
    let scale = inverseSqrt(squares / f32(params.width) + {{ eps }});
{% endmacro %}

// @kernel gated_rms_norm
{% set load = "load_x(start + column)" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{{ hold("gates", "load_gate(start + column)") }}
{{ measure(load, "params.eps") }}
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
{{ hold("values", normed) }}
{{ hold("grads", weighted) }}
{{ hold("gates", opening) }}
    var own = Vec();
{% call(item) each() %}
        let z = {{ held("gates", opening, item) }};
        let product = {{ held("grads", weighted, item) }} * {{ held("values", normed, item) }};
        own += product * silu_of(z);
        store_of_gate(start + column, product * silu_slope_of(z));
{% endcall %}
    let along = row_sum(total(own), lane) / f32(params.width);
{% call(item) each() %}
        let g = {{ held("grads", weighted, item) }} * silu_of({{ held("gates", opening, item) }});
        store_of_x(start + column, (g - {{ held("values", normed, item) }} * along) * scale);
{% endcall %}
}

// @kernel projected_rms_norm
// The norm needs a whole row of the product, so one workgroup computes it, with whole outputs to each invocation.
fn project(row: u32, column: u32) -> f32 {
    var sum = x_t();
    for (var k = 0u; k < params.depth; k += {{ x.vector }}u) {
        sum += load_x(row * params.depth + k) * load_weight(column * params.depth + k);
    }
    return {{ "(sum.x + sum.y) + (sum.z + sum.w)" if x.vector == 4 else "sum" }};
}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{{ measure("project(row.index, column)", "params.eps") }}
{% call(item) each() %}
        let y = values[{{ item }}] * scale * (params.shift + load_norm_weight(column));
        store_result(start + column, y{{ " + load_residual(start + column)" if residual else "" }});
{% endcall %}
}
