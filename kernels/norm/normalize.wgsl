// Lines divided by their norm, and the gradient of that.
{% include "elementwise/functions.wgsl" %}

// @kernel normalize_lines
// A line's elements stand `inner` apart. POWER is the norm's p if that is 1 or 2, and otherwise 0.
{% from "common/row.wgsl" import held with context %}
{% from "common/line.wgsl" import frame, each, summed with context %}
{% from "common/staging.wgsl" import staging, along_dim with context %}
{% from "common/power.wgsl" import magnitude_to %}
{% set load = "load_input(start + column * spacing())" %}
{{ frame() }}
{{ along_dim() }}
{{ staging() }}
{{ magnitude_to("vec4<f32>" if V == 4 else "f32") }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = line_start(row.index);
{% call(item) summed("sum", {"values": load}) %}
        let x = {{ held("values", load, item) }};
        own += {{ ("magnitude_to(x, params.p)", "abs(x)", "x * x")[POWER] }};
{% endcall %}
    let norm = {{ ("part(magnitude_to(Vec(sum), 1.0 / params.p), 0u)", "sum", "sqrt(sum)")[POWER] }};
    if (row.leads) { store_norms(row.index, norm); }
    let scale = 1.0 / or_nan(norm, max(norm, params.eps));
{% call(item) each() %}
        write_result(group, start + column * spacing(), {{ held("values", load, item) }} * scale);
{% endcall %}
    finish(group, lane);
}

// @kernel normalize_backward
// `along` is the line's sum of grad * output. Below eps, the divisor is a constant.
{% from "common/power.wgsl" import magnitude_to %}
{{ magnitude_to("f32") }}
fn apply() {
    var slope = output;
    if (params.p != 2.0) { slope = select(sign(output) * magnitude_to(output, params.p - 1.0), 0.0, output == 0.0); }
    result = select(grad - slope * along, grad, norms < params.eps) / or_nan(norms, max(norms, params.eps));
}
