// Lines divided by their norm, and the gradient of that.
{% include "elementwise/functions.wgsl" %}

// @kernel normalize_lines
// LANES invocations own a line, whose elements stand `inner` apart. The norm is Euclidean.
{% from "common/row.wgsl" import frame, each, held, sum_of_squares with context %}
{% from "common/staging.wgsl" import staging, along_dim with context %}
{% set load = "load_input(start + column * spacing())" %}
{{ frame() }}
{{ along_dim() }}
{{ staging() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = line_start(row.index);
{{ sum_of_squares("values", load) }}
    let norm = sqrt(squares);
    if (row.leads) { store_norms(row.index, norm); }
    let scale = 1.0 / or_nan(norm, max(norm, params.eps));
{% call(item) each() %}
        write_result(group, start + column * spacing(), {{ held("values", load, item) }} * scale);
{% endcall %}
    finish(group, lane);
}

// @kernel normalize_backward
// `along` is the line's sum of grad * output. Below eps, the divisor is a constant.
fn apply() {
    var slope = output;
    if (params.p != 2.0) { slope = select(sign(output) * pow(abs(output), params.p - 1.0), 0.0, output == 0.0); }
    result = select(grad - slope * along, grad, norms < params.eps) / or_nan(norms, max(norms, params.eps));
}
