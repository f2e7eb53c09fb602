// The M rows of decoding times a quantised matrix, optionally with rms_norm before and swiglu after.
//
// LANES invocations own OUTPUTS columns of the result. Each takes 32 weights at a time, one load of 16 bytes, from every
// row of the matrix that those need, so several loads are in flight and an activation serves several rows. A scale
// multiplies the sum of 16 products, and the norm's scale the finished sum. A table of levels is kept in workgroup memory,
// where its 16 entries lie in 16 banks: a weight then costs a shift, a mask, a load and a multiply-add.
{% from "quantized/loader.wgsl" import loader, FORMATS %}
{% include "common/math.wgsl" %}
{{ loader(values, scales, FORMAT, "params.width") }}
{% set f = FORMATS[FORMAT] %}
{% set TABLE = LANES > 1 and f.levels is not number %}
{% set LINES = OUTPUTS * (1 if ACTIVATION == "none" else 2) %}
{# Each line's sum for each row, and then each row's squares. #}
{% set SUMS = (LINES + (1 if norm_weight else 0)) * M %}

{% for tensor in (x, norm_weight) if tensor %}
fn {{ tensor.name }}_four(at: u32) -> vec4<f32> { return vec4({% for i in range(4 // V) %}load_{{ tensor.name }}(at + {{ i }}u), {% endfor %}); }
{% endfor %}

fn four_words(at: u32) -> vec4<u32> {
    return bitcast<vec4<u32>>(vec4({% for i in range(4 // values.vector) %}load_values(at + {{ i }}u), {% endfor %}));
}

{% if TABLE %}
var<workgroup> table: array<f32, 16>;
fn levels(codes: vec4<u32>) -> vec4<f32> { return vec4(table[codes.x], table[codes.y], table[codes.z], table[codes.w]); }
{% else %}
fn levels(codes: vec4<u32>) -> vec4<f32> { return quantized_levels(codes); }
{% endif %}

fn add_products(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }

{% if LANES > 1 %}
// Each sum is brought down to eight parts, by eight invocations. The padding keeps those of four sums in separate banks.
var<workgroup> parts: array<array<f32, {{ LANES + 8 }}>, {{ SUMS }}>;
fn whole(sum: u32) -> f32 { return {% for i in range(8) %}parts[sum][{{ i }}]{{ "" if loop.last else " + " }}{% endfor %}; }
{% else %}
var<private> parts: array<f32, {{ SUMS }}>;
fn whole(sum: u32) -> f32 { return parts[sum]; }
{% endif %}

{% if GROUPED is not defined %}
fn finish(first: u32, item: u32) {
    let row = item % {{ M }}u;
    let output = first + item / {{ M }}u;
    if (output >= params.outputs) { return; }
    let scale = {{ "inverseSqrt(whole(%du + row) / f32(params.width) + params.eps)" % (LINES * M) if norm_weight else "1.0" }};
    var y = scale * whole(item){{ " + load_bias(output)" if bias else "" }};
{% if ACTIVATION != "none" %}
    y = {{ ACTIVATION }}(y) * (scale * whole({{ OUTPUTS * M }}u + item){{ " + load_bias(params.outputs + output)" if bias else "" }});
{% endif %}
    store_result(row * params.outputs + output, y{{ " + load_addend(row * params.outputs + output)" if addend else "" }});
}
{% endif %}

fn run(group: u32, lane: u32) {
{% if TABLE %}
    if (lane < 16u) { table[lane] = quantized_levels(vec4(lane)).x; }
    workgroupBarrier();
{% endif %}
{% if GROUPED is defined %}
    let first = place(group, lane);
{% else %}
    let first = {{ "group" if LANES > 1 else "(group * WORKGROUP + lane)" }} * {{ OUTPUTS }}u;
{% endif %}
{% for sum in range(SUMS) %}
    var sum{{ sum }} = 0.0;
{% endfor %}
    for (var piece = lane % {{ LANES }}u; piece < params.width / 32u; piece += {{ LANES }}u) {
        let column = 32u * piece;
{% for line in range(LINES) %}
        let line{{ line }} = {{ "first_line() + " if GROUPED is defined else "" }}min(first + {{ line % OUTPUTS }}u, params.outputs - 1u){{ " + params.outputs" if line >= OUTPUTS else "" }};
  {% for i in range(f.low // 4) %}
        let low{{ line }}_{{ i }} = four_words(quantized_plane(line{{ line }}, 0u) + {{ f.low }}u * piece + {{ 4 * i }}u);
  {% endfor %}
  {% for half in range(2) %}
    {% if half and f.high < 2 %}
        let high{{ line }}_1 = high{{ line }}_0;
        let scale{{ line }}_1 = scale{{ line }}_0;
    {% else %}
        let high{{ line }}_{{ half }} = quantized_high(line{{ line }}, column + {{ 16 * half }}u);
        let scale{{ line }}_{{ half }} = quantized_scale(line{{ line }}, column + {{ 16 * half }}u);
    {% endif %}
  {% endfor %}
{% endfor %}
{% for half in range(2) %}
        {
            var products = array<f32, {{ LINES * M }}>();
            var totals = array<f32, {{ M }}>();
  {% for at in range(16 * half, 16 * half + 16, 4) %}
            {
    {% for row in range(M) %}
                var x{{ row }} = x_four({{ "own_row" if GROUPED is defined else "%du" % row }} * params.width + column + {{ at }}u);
      {% if norm_weight %}
                sum{{ LINES * M + row }} = add_products(sum{{ LINES * M + row }}, x{{ row }}, x{{ row }});
                x{{ row }} *= params.shift + norm_weight_four(column + {{ at }}u);
      {% endif %}
      {% if f.minimum %}
                totals[{{ row }}] += dot(x{{ row }}, vec4(1.0));
      {% endif %}
    {% endfor %}
    {% set word = at * f.low // 32 %}
    {% for line in range(LINES) %}
                let w{{ line }} = levels(quantized_codes(low{{ line }}_{{ word // 4 }}[{{ word % 4 }}], high{{ line }}_{{ half }}, {{ at }}u));
      {% for row in range(M) %}
                products[{{ line * M + row }}] = add_products(products[{{ line * M + row }}], w{{ line }}, x{{ row }});
      {% endfor %}
    {% endfor %}
            }
  {% endfor %}
  {% for sum in range(LINES * M) %}
            sum{{ sum }} += scale{{ sum // M }}_{{ half }}.x * products[{{ sum }}]{{ " - scale%d_%d.y * totals[%d]" % (sum // M, half, sum % M) if f.minimum else "" }};
  {% endfor %}
        }
{% endfor %}
    }
{% for sum in range(SUMS) %}
    parts[{{ sum }}]{{ "[lane]" if LANES > 1 else "" }} = sum{{ sum }};
{% endfor %}
{% if LANES > 1 %}
    workgroupBarrier();
    for (var item = lane; item < {{ 8 * SUMS }}u; item += {{ LANES }}u) {
        parts[item / 8u][item % 8u] = {% for i in range(0, LANES, 8) %}parts[item / 8u][item % 8u + {{ i }}u]{{ "" if loop.last else " + " }}{% endfor %};
    }
    workgroupBarrier();
{% endif %}
    for (var item = lane % {{ LANES }}u; item < {{ OUTPUTS * M }}u; item += {{ LANES }}u) { finish(first, item); }
}
