// Grouped products in float32, on the dense product's loops.
{% set GROUPED = true %}
{% include "experts/tile.wgsl" %}
{% include "matrix/edge.wgsl" %}

// The launch's invocations share out the checking of `offsets`.
fn check_offsets(group: u32, lane: u32) {
    for (var i = group * WORKGROUP + lane; i < params.num_groups; i += params.groups * WORKGROUP) {
        let end = u32(load_offsets(i));
        if (end > params.rows || end < start_of(i)) { report_invalid(); }
    }
}

fn finish(group: u32, row: u32, column: u32, sum: result_t) {
    if (row < row_end) {
        let at = result_at(group, row, column);
        var value = sum{{ " + load_addend(at)" if addend else "" }};
{% if bias %}
        if (group < params.num_groups) { value += load_bias(group * params.n + column); }
{% endif %}
        store_result(at, value);
    }
}

{% from "matrix/operand.wgsl" import four %}

// @kernel grouped_plain, grouped_quantized_plain
// For small products on software adapters, where the others take far longer to compile than to run. An invocation owns
// one element.
fn run(group: u32, lane: u32) {
    check_offsets(group, lane);
    if (group * WORKGROUP + lane >= params.tiles) { return; }
    let tile = tile_of(group * WORKGROUP + lane, 1u, 1u);
    var sum = 0.0;
    for (var k = tile.begin; k < tile.end; k++) {
        sum += load_a(tile.row * params.a_line + k * params.a_k) * b_one(matrix_of(tile) * params.b_batch, tile.column, k);
    }
    finish(tile.group, tile.row, tile.column, sum);
}

// @kernel grouped_plain
fn b_one(start: u32, line: u32, k: u32) -> f32 { return load_b(start + line * params.b_line + k * params.b_k); }

// @kernel grouped_quantized_plain
fn b_one(start: u32, line: u32, k: u32) -> f32 {
    return quantized_four(start + {{ "line, k & ~3u)[k % 4u]" if B_ALONG_K else "k, line & ~3u)[line % 4u]" }};
}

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

// @kernel grouped_quantized_plain, grouped_quantized_tiled, grouped_quantized_serial
// The stacked matrices' rows run along k if B_ALONG_K, and `start` is the first of a group's.
{% from "quantized/loader.wgsl" import loader %}
{{ loader(b, scales, FORMAT, "params.k" if B_ALONG_K else "params.n") }}

// @kernel grouped_quantized_tiled, grouped_quantized_serial
fn b_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    var found = vec4<f32>();
    if (k < end) { found = quantized_four(start + {{ "min(line, params.n - 1u), k" if B_ALONG_K else "k, min(line, params.n - 4u)" }}); }
    return found;
}
