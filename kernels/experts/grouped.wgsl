// Grouped products in float32, on the dense product's loops.
{% include "experts/checked.wgsl" %}

// @kernel grouped_tiled, grouped_serial, grouped_quantized_tiled, grouped_quantized_serial
{% set GROUPED = true %}
{% include "experts/tile.wgsl" %}
{% include "matrix/edge.wgsl" %}

fn finish(group: u32, row: u32, column: u32, sum: result_t) {
    if (row >= row_end) { return; }
    let at = result_at(group, row, column);
    var value = sum{{ " + load_addend(at)" if addend else "" }};
{% if bias %}
    if (group < params.num_groups) { value += load_bias(group * params.n + column); }
{% endif %}
    store_result(at, value);
}

{% from "matrix/operand.wgsl" import four %}

// @kernel grouped_tiled, grouped_quantized_tiled
{{ four(a, "params.m", A_ALONG_K and VA == 4, not WHOLE_SLABS, "1u" if A_ALONG_K else "params.a_k") }}
{% include "matrix/tiled.wgsl" %}

// @kernel grouped_serial, grouped_quantized_serial
{{ four(a, "params.m", A_ALONG_K) }}
{% include "matrix/serial.wgsl" %}

// @kernel grouped_tiled
{{ four(b, "params.n", B_ALONG_K and VB == 4, not WHOLE_SLABS) }}

// @kernel grouped_serial
{{ four(b, "params.n", B_ALONG_K) }}

// @kernel grouped_quantized_tiled, grouped_quantized_serial
// The stacked matrices' rows run along k if B_ALONG_K, and `start` is the first of a group's.
{% from "quantized/loader.wgsl" import loader %}
{{ loader(b, scales, FORMAT, "params.k" if B_ALONG_K else "params.n") }}

fn b_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    var found = vec4<f32>();
    if (k < end) { found = quantized_four(start + {{ "min(line, params.n - 1u), k" if B_ALONG_K else "k, min(line, params.n - 4u)" }}); }
    return found;
}

// @kernel grouped_vector
// For a few rows to a group, as in decoding, where the time is that of reading their matrices. LANES invocations own a result.
{% from "common/row.wgsl" import frame, each with context %}
{% include "experts/groups.wgsl" %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    check_offsets(group, lane);
    var row = row_of(group, lane, params.rows * params.n, params.k);
    let owner = group_at(row.index / params.n, 1u, 0u);
    let line = row.index % params.n;
    row.end = select(0u, row.end, owner < params.num_groups);
    var products = Vec();
{% call(item) each() %}
        products += load_a(row.index / params.n * params.k + column) * load_b(owner * params.b_batch + line * params.b_line + column * params.b_k);
{% endcall %}
    var sum = row_sum(total(products), lane);
    if (!row.leads) { return; }
{% if bias %}
    if (owner < params.num_groups) { sum += load_bias(owner * params.n + line); }
{% endif %}
    store_result(row.index, sum{{ " + load_addend(row.index)" if addend else "" }});
}
