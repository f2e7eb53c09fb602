// Max pooling of [planes, height, width], and its gradient. An invocation owns one output pixel of four planes, which
// share its index arithmetic and have their loads in flight together.
{% from "convolution/box.wgsl" import each_in_box %}

// An output pixel, and where its planes start in the source. Past the last plane, they repeat it.
struct Pixel { y: u32, x: u32, first: u32, starts: vec4<u32> }

fn pixel_of(item: u32) -> Pixel {
    let row = item / params.out_width;
    let first = row / params.out_height * 4u;
    let planes = min(first + vec4(0u, 1u, 2u, 3u), vec4(params.planes - 1u));
    return Pixel(row % params.out_height, item - row * params.out_width, first, planes * params.height * params.width);
}

{% macro four(name, at) %}vec4({% for i in range(4) %}load_{{ name }}(pixel.starts[{{ i }}] + {{ at }}), {% endfor %}){% endmacro %}

{% macro write(name, value) %}
  {% for i in range(4) %}
    if (pixel.first + {{ i }}u < params.planes) {
        store_{{ name }}(((pixel.first + {{ i }}u) * params.out_height + pixel.y) * params.out_width + pixel.x, {{ value }}[{{ i }}]);
    }
  {% endfor %}
{% endmacro %}

// @kernel max_pool
// Where row `i` and column `j` of a pixel's window lie. In the padding, that is past the image's extent.
fn tap(pixel: Pixel, i: u32, j: u32) -> vec2<u32> {
    return vec2(
        pixel.y * params.stride_y + i * params.dilation_y - params.padding_y,
        pixel.x * params.stride_x + j * params.dilation_x - params.padding_x,
    );
}

// @kernel adaptive_max_pool
// A window that is smaller than the largest repeats its last row and column.
fn tap(pixel: Pixel, i: u32, j: u32) -> vec2<u32> {
    let image = vec2(params.height, params.width);
    let grid = vec2(params.out_height, params.out_width);
    let start = vec2(pixel.y, pixel.x) * image;
    return min(start / grid + vec2(i, j), (start + image - 1u) / grid);
}

// @kernel max_pool, adaptive_max_pool
// The first of equal values wins, and the last NaN, as in PyTorch. `places` are within a plane.
{% include "common/math.wgsl" %}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let pixel = pixel_of(item);
    var best = vec4(-infinity());
    var place = vec4(-1);
{% call each_in_box("%du" % SIZE if SIZE else "params.size_y", "%du" % SIZE if SIZE else "params.size_x", FLAT) %}
        let spot = tap(pixel, i, j);
        let inside = spot[0] < params.height && spot[1] < params.width;
        let at = select(0u, spot[0] * params.width + spot[1], inside);
        let found = {{ four("input", "at") }};
        let wins = vec4(inside) & ((found > best) | nan_in_each(found) | (place < vec4(0)));
        best = select(best, found, wins);
        place = select(place, vec4(i32(at)), wins);
{% endcall %}
{{ write("result", "best") }}
{% if places %}
{{ write("places", "place") }}
{% endif %}
}

// @kernel max_pool_backward
// Here the source is the pooled image. A pixel sums the gradients of the windows that it won.
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let pixel = pixel_of(item);
    let stride = vec2(params.stride_y, params.stride_x);
    let padded = vec2(pixel.y + params.padding_y, pixel.x + params.padding_x);
    let extent = (vec2(params.size_y, params.size_x) - 1u) * vec2(params.dilation_y, params.dilation_x);
    let low = (padded - min(padded, extent) + stride - 1u) / stride;
    let high = min(padded / stride + 1u, vec2(params.height, params.width));
    let own = vec4(i32(pixel.y * params.out_width + pixel.x));
    var sum = vec4<f32>();
    let counts = high - min(low, high);
{% call each_in_box("counts[0]", "counts[1]", FLAT) %}
        let at = (low[0] + i) * params.width + low[1] + j;
        sum += select(vec4<f32>(), {{ four("grad", "at") }}, {{ four("places", "at") }} == own);
{% endcall %}
{{ write("result", "sum") }}
}
