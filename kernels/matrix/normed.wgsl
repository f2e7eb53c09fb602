// rms_norm, a product with a matrix and optionally swiglu, for the few rows of decoding. The norm's scale is applied to
// the finished sum, so one pass serves both. LANES invocations own an output; the rows that share weights are neighbours.
{% from "common/row.wgsl" import frame, each, reducer with context %}
{% include "common/math.wgsl" %}
{% set GATED = ACTIVATION != "none" %}
{{ frame() }}
{{ reducer("row_sums", "Add", "vec4<f32>") }}

fn with_bias(sum: f32, line: u32) -> f32 { return sum{{ " + load_bias(line)" if bias else "" }}; }

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows * params.outputs, params.width);
    let start = row.index % params.rows * params.width;
    let line = row.index / params.rows;
    var squares = Vec();
    var first = Vec();
    var second = Vec();
{% call(item) each() %}
        let x = load_x(start + column);
        let scaled = x * (params.shift + load_norm_weight(column));
        squares += x * x;
        first += scaled * load_weight(line * params.width + column);
  {% if GATED %}
        second += scaled * load_weight((params.outputs + line) * params.width + column);
  {% endif %}
{% endcall %}
    let sums = row_sums(vec4(total(first), total(second), total(squares), 0.0), lane);
    if (!row.leads) { return; }
    let scale = inverseSqrt(sums.z / f32(params.width) + params.eps);
    var y = with_bias(sums.x * scale, line);
{% if GATED %}
    y = {{ ACTIVATION }}(y) * with_bias(sums.y * scale, params.outputs + line);
{% endif %}
    store_result(row.index % params.rows * params.outputs + line, y);
}
