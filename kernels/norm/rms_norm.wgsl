// RMS normalisation of rows, and its gradients. The forward pass keeps each row's 1 / rms for them.
{% set load_x = "load_input(start + column)" %}

// @kernel rms_norm, rms_norm_grad_input
{% from "common/row.wgsl" import held with context %}
{% from "common/line.wgsl" import frame, each, sum_of_squares, summed with context %}
{% from "common/staging.wgsl" import staging with context %}
{{ frame() }}
{{ staging() }}

// @kernel rms_norm
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{{ sum_of_squares({"values": load_x}) }}
    let scale = inverseSqrt(squares / f32(params.width) + params.eps);
    if (row.leads) { store_scales(row.index, scale); }
{% call(item) each() %}
        var y = {{ held("values", load_x, item) }} * scale;
  {% if weight %}
        y *= params.shift + load_weight(column);
  {% endif %}
  {% if residual %}
        y += load_residual(start + column);
  {% endif %}
        write_result(group, start + column, y);
{% endcall %}
    finish(group, lane);
}

// @kernel rms_norm_grad_input
// `addend` is the gradient that the input already has.
{% set load_g = "load_grad(start + column)" ~ (" * (params.shift + load_weight(column))" if weight else "") %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
    let scale = load_scales(row.index);
{% set holds = {"values": load_x, "grads": load_g} %}
{% call(item) summed("sum", holds) %}
        own += {{ held("grads", load_g, item) }} * ({{ held("values", load_x, item) }} * scale);
{% endcall %}
    let along = sum / f32(params.width);
{% call(item) each() %}
        let dx = ({{ held("grads", load_g, item) }} - {{ held("values", load_x, item) }} * scale * along) * scale;
        write_result(group, start + column, dx{{ " + load_addend(start + column)" if addend else "" }});
{% endcall %}
    finish(group, lane);
}

// @kernel rms_norm_grad_weight
// PARTS invocations own V neighbouring columns of one chunk of rows. The chunks are summed afterwards.
// `centres` and `gate` make it serve layer_norm and gated_rms_norm.
{% from "common/column.wgsl" import frame, each with context %}
{% from "common/lanewise.wgsl" import lanewise %}
{% include "common/math.wgsl" %}
{{ frame() }}
{{ lanewise("silu", V) }}

fn run(group: u32, lane: u32) {
    let item = item_of(group, lane);
    let column = item % params.width;
    let begin = item / params.width * params.chunk;
    let end = select(0u, min(begin + params.chunk, params.rows), item < params.count);
    var own = Vec();
{% call each("begin", "end") %}
        let start = row * params.width;
        let x = ({{ load_x }}{{ " - load_centres(row)" if centres else "" }}) * load_scales(row);
        own += load_grad(start + column) * x{{ " * silu_of(load_gate(start + column))" if gate else "" }};
{% endcall %}
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, sum); }
}
