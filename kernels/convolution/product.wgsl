// A convolution as a matrix product for each group, whose operand B is built only for matrix units: element
// (tap, pixel) of it is read from the image `b`. A tap is a channel and a place in the filter, and pixels run over the
// whole batch.
//
//   ROLE         A                          sums over   gives
//   forward      [channels, taps]           taps        [batch, channels, plane]
//   transposed   the same                   taps        the same, from the pixels whose filters cover each one
//   weight       [batch, channels, plane]   pixels      [channels, taps]
//
// Each split of the sum writes a whole result of its own.
{% set A_ALONG_K, B_ALONG_K, VA, VB, WHOLE_SLABS = true, ROLE == "weight", 4, 4, false %}

// Where a row's pixel lies in a tensor of [batch, groups * m, plane], from its group's first row.
fn in_planes(row: u32, pixel: u32) -> u32 {
    let sample = pixel / params.plane;
    return (sample * (params.batches * params.m - 1u) + row) * params.plane + pixel;
}

// @kernel convolution_tiled, convolution_direct, convolution_direct_weight, convolution_blocks
// Where a filter's place `offset` reads along one axis. Outside the image, the result is not below its extent.
fn reach(at: u32, offset: u32, stride: u32, padding: u32) -> u32 {
{% if ROLE != "transposed" %}
    return at * stride + offset - padding;
{% elif UNIT_STRIDE %}
    return at + padding - offset;
{% else %}
    let moved = at + padding - offset;
    return select(0xffffffffu, moved / stride, at + padding >= offset && moved % stride == 0u);
{% endif %}
}

{% if b %}
// Four neighbouring pixels of one tap. With WHOLE_ROWS they lie in one row.
fn patches(start: u32, tap: u32, taps: u32, pixel: u32, pixels: u32) -> vec4<f32> {
    let channel = tap / params.filter_area;
    let place = tap - channel * params.filter_area;
    let down = place / params.filter_width;
    let across = (place - down * params.filter_width) * params.dilation_x;
    var four = vec4<f32>();
{% for first in range(1 if WHOLE_ROWS else 4) %}
    {
        let at = pixel + {{ first }}u;
        let sample = at / params.plane;
        let within = at - sample * params.plane;
        let row = within / params.out_width;
        let y = reach(row, down * params.dilation_y, params.stride_y, params.padding_y);
        let line = start + sample * params.batches * params.b_batch + (channel * params.height + y) * params.width;
        let width = select(0u, params.width, tap < taps && at < pixels && y < params.height);
  {% for i in range(4 if WHOLE_ROWS else 1) %}
        let x{{ i }} = reach(within - row * params.out_width + {{ i }}u, across, params.stride_x, params.padding_x);
        if (x{{ i }} < width) { four[{{ first + i }}] = load_b(line + x{{ i }}); }
  {% endfor %}
    }
{% endfor %}
    return four;
}

fn b_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    return patches(start, {{ "line, params.n, k, end" if ROLE == "weight" else "k, end, line, params.n" }});
}

{% endif %}
{% if a %}
fn a_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    let row = min(line, params.m - 1u);
    var four = vec4<f32>();
{% for i in range(4 // a.vector) %}
  {% set at = ("in_planes(row, k + %du)" if ROLE == "weight" else "row * params.k + k + %du") % i %}
    if (k + {{ i }}u < end) { four{{ "[%d]" % i if a.vector == 1 else "" }} = load_a(start + {{ at }}); }
{% endfor %}
    return four;
}

{% endif %}

// @kernel convolution_blocks
// The one of A and B that is given, written out for the matrix units.
{% include "units/pack.wgsl" %}

fn extent() -> vec2<u32> { return vec2({{ "params.m, params.k" if a else "params.n, params.k" if B_ALONG_K else "params.k, params.n" }}); }

fn four(which: u32, row: u32, column: u32) -> vec4<f32> {
{% if a %}
    return a_four(which * params.a_batch, row, column, params.k);
{% else %}
    return b_four(which * params.b_batch, {{ "row, column" if B_ALONG_K else "column, row" }}, params.k);
{% endif %}
}

// @kernel convolution_tiled, convolution_direct, convolution_direct_weight, convolution_units
fn finish(slice: u32, row: u32, column: u32, sum: result_t) {
{% if ROLE == "weight" %}
    store_result((slice * params.m + row) * params.n + column, sum);
{% else %}
    let split = slice / params.batches;
    let channel = slice % params.batches * params.m + row;
    let at = split * params.batches * params.m * params.n + in_planes(channel, column);
    store_result(at, sum{{ " + select(0.0, load_bias(channel), split == 0u)" if bias else "" }});
{% endif %}
}
{% include "matrix/edge.wgsl" %}

// @kernel convolution_units
{% set EXTRA = false %}
{% include "units/tiles.wgsl" %}

// @kernel convolution_tiled
{% include "matrix/tiled.wgsl" %}

// @kernel convolution_direct
// For software adapters; and for groups of few channels, as in a depthwise convolution, where a tile would be mostly
// empty. An invocation owns four pixels of ROWS channels.
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.tiles) { return; }
    let quads = (params.n + 3u) / 4u;
    let blocks = (params.m + {{ ROWS - 1 }}u) / {{ ROWS }}u;
    let row = item / quads % blocks * {{ ROWS }}u;
    let slice = item / quads / blocks;
    let begin = slice / params.batches * params.chunk;
    let end = min(begin + params.chunk, params.k);
    let weights = slice % params.batches * params.a_batch;
    let image = slice % params.batches * params.b_batch;
    var sums: array<vec4<f32>, {{ ROWS }}>;
    for (var k = begin; k < end; k++) {
        let four = b_four(image, item % quads * 4u, k, end);
{% for i in range(ROWS) %}
        sums[{{ i }}] += load_a(weights + min(row + {{ i }}u, params.m - 1u) * params.k + k) * four;
{% endfor %}
    }
    for (var i = 0u; i < min({{ ROWS }}u, params.m - row); i++) { finish_four(slice, row + i, item % quads * 4u, sums[i]); }
}

// @kernel convolution_direct_weight
// The weight's gradient, for the same cases. LANES invocations own one split of one tap of ROWS channels.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    var row = row_of(group, lane, params.tiles, params.chunk);
    let blocks = (params.m + {{ ROWS - 1 }}u) / {{ ROWS }}u;
    let tap = row.index % params.n;
    let channel = row.index / params.n % blocks * {{ ROWS }}u;
    let slice = row.index / params.n / blocks;
    let begin = slice / params.batches * params.chunk;
    row.end = min(row.end, params.k - begin);
    var sums: array<Vec, {{ ROWS }}>;
{% call(item) each() %}
        let four = b_four(slice % params.batches * params.b_batch, tap, begin + column, params.k);
  {% for i in range(ROWS) %}
        sums[{{ i }}] += a_four(slice % params.batches * params.a_batch, channel + {{ i }}u, begin + column, params.k) * four;
  {% endfor %}
{% endcall %}
{% for i in range(ROWS) %}
    let sum{{ i }} = row_sum(total(sums[{{ i }}]), lane);
    if (row.leads && channel + {{ i }}u < params.m) { finish(slice, channel + {{ i }}u, tap, sum{{ i }}); }
{% endfor %}
}
