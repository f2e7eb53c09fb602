// Softmax and log-softmax along one dimension, and their gradients. A row's elements stand `inner` apart.
{% from "common/row.wgsl" import held with context %}
{% from "common/line.wgsl" import frame, each, peak_and_mass, summed with context %}
{% from "common/staging.wgsl" import staging, along_dim with context %}
{% include "common/math.wgsl" %}
{{ frame() }}
{{ staging() }}
{{ along_dim() }}

// @kernel softmax
{% set load = "load_input(start + column * spacing())" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = line_start(row.index);
{{ peak_and_mass(load) }}
    let factor = {{ "select(log(mass), mass, is_nan(mass))" if LOG else "1.0 / mass" }};
{% call(item) each() %}
        let shifted = {{ held("values", load, item) }} - peak;
        write_result(group, start + column * spacing(), {{ "shifted - factor" if LOG else "exp(shifted) * factor" }});
{% endcall %}
    finish(group, lane);
}

// @kernel softmax_backward
{% set load_g, load_y = "load_grad(start + column * spacing())", "load_output(start + column * spacing())" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = line_start(row.index);
{% set holds = {"grads": load_g, "outputs": load_y} %}
{% call(item) summed("sum", holds) %}
        own += {{ held("grads", load_g, item) }}{{ "" if LOG else " * " ~ held("outputs", load_y, item) }};
{% endcall %}
{% call(item) each() %}
        let g = {{ held("grads", load_g, item) }};
        let y = {{ held("outputs", load_y, item) }};
        write_result(group, start + column * spacing(), {{ "g - exp(y) * sum" if LOG else "y * (g - sum)" }});
{% endcall %}
    finish(group, lane);
}
