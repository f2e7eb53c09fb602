// To and from quantised matrices.
{% from "quantized/loader.wgsl" import loader, NF4 %}

// @kernel quantize
// An invocation owns a block of 64, which it reads twice. Its largest magnitude is found on the bits, so a NaN stays.
fn four(at: u32) -> vec4<f32> {
    return vec4({% for i in range(4 // V) %}load_input(at + {{ i }}u), {% endfor %});
}

fn run(group: u32, lane: u32) {
    let block = group * WORKGROUP + lane;
    if (block >= params.count) { return; }
    var sizes = vec4(0u);
    for (var i = 0u; i < 64u; i += 4u) { sizes = max(sizes, bitcast<vec4<u32>>(four(64u * block + i)) & vec4(0x7fffffffu)); }
    let scale = bitcast<f32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
    store_scales(block, scale);
    var word = 0u;
    for (var i = 0u; i < 64u; i += 4u) {
        let x = four(64u * block + i);
        var codes = vec4(0u);
{% for i in range(15) %}
        codes += vec4<u32>(x > vec4(scale * {{ (NF4[i] + NF4[i + 1]) / 2 }}));
{% endfor %}
        word = (word >> 16u) | (dot(codes, vec4(1u, 16u, 256u, 4096u)) << 16u);
        if (i % 8u == 4u) { store_values(8u * block + i / 8u, bitcast<i32>(word)); }
    }
}

// @kernel dequantize
// Every row, or those that `index` names. An invocation owns four neighbours.
{{ loader(values, scales, FORMAT, "params.columns") }}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    var row = item / (params.columns / 4u);
{% if index %}
    let wanted = load_index(row);
    row = select(0u, u32(wanted), check_index(wanted, params.rows));
{% endif %}
    let four = quantized_four(row, item % (params.columns / 4u) * 4u);
{% for i in range(4 // V) %}
    store_result(4u * item + {{ i }}u, four{{ "[%d]" % i if V == 1 else "" }});
{% endfor %}
}

// @kernel quantized_blocks
// One more producer of the matrix units' operands.
{{ loader(values, factors, FORMAT, "params.columns") }}
{% include "units/pack.wgsl" %}

fn extent() -> vec2<u32> { return vec2(params.rows, params.columns); }

fn four(which: u32, row: u32, column: u32) -> vec4<f32> { return quantized_four(which * params.rows + row, column); }
