// C = A B in float32, where B is a quantised matrix or its transpose. These are the usual tiles, and B is unpacked as they
// fetch it. Its rows run along k if B_ALONG_K.
{% from "quantized/loader.wgsl" import loader %}
{{ loader(values, scales, FORMAT, "params.k" if B_ALONG_K else "params.n") }}

fn b_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    var four = vec4<f32>();
    if (k < end) { four = quantized_four({{ "min(line, params.n - 1u), k" if B_ALONG_K else "k, min(line, params.n - 4u)" }}); }
    return four;
}

// @kernel quantized_tiled
{% from "matrix/operand.wgsl" import four %}
{% include "matrix/epilogue.wgsl" %}
{{ four(a, "params.m", VA == 4, not WHOLE_SLABS, "1u") }}
{% include "matrix/tiled.wgsl" %}

// @kernel quantized_serial
// For software adapters: an invocation owns ROWS x 4 of C in one split of k, and shares nothing.
{% from "matrix/operand.wgsl" import four %}
{% include "matrix/epilogue.wgsl" %}
{{ four(a, "params.m", true, step="1u") }}

fn run(group: u32, lane: u32) {
    let tile = group * WORKGROUP + lane;
    if (tile >= params.tiles) { return; }
    let rows = (params.m + {{ ROWS - 1 }}u) / {{ ROWS }}u;
    let columns = (params.n + 3u) / 4u;
    let slice = tile / (rows * columns);
    let row = tile / columns % rows * {{ ROWS }}u;
    let column = tile % columns * 4u;
    let end = min((slice + 1u) * params.chunk, params.k);
    var sums: array<vec4<f32>, {{ ROWS }}>;
    for (var k = slice * params.chunk; k < end; k += 4u) {
        let b = mat4x4({% for i in range(4) %}b_four(0u, column + {{ i if B_ALONG_K else 0 }}u, k + {{ 0 if B_ALONG_K else i }}u, end), {% endfor %});
{% for i in range(ROWS) %}
        sums[{{ i }}] += {{ ("%s * b" if B_ALONG_K else "b * %s") % ("a_four(0u, row + %du, k, end)" % i) }};
{% endfor %}
    }
    for (var i = 0u; i < {{ ROWS }}u; i++) { finish_four(slice, row + i, column, sums[i]); }
}
