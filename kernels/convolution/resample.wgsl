// A weighted sum over a box of each plane of [planes, height, width]. For each output row and column, the spans give
// its first source and how many there are. Planes go four at a time, so that they share the index arithmetic and the
// weights, and their loads are in flight together. Past the last plane, they repeat it.

fn load_four(at: vec4<u32>) -> vec4<f32> { return vec4(load_input(at.x), load_input(at.y), load_input(at.z), load_input(at.w)); }

// @kernel resample
// An invocation owns one output pixel of PLANES planes. TAPS_Y and TAPS_X, if not zero, bound the counts and keep the
// weights in registers.
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let area = params.out_height * params.out_width;
    let block = item / area;
    let pixel = item - block * area;
    let y = pixel / params.out_width;
    let x = pixel - y * params.out_width;
    let corner = u32(load_row_spans(y)) * params.width + u32(load_column_spans(x));
    let rows = u32(load_row_spans(params.out_height + y));
    let columns = u32(load_column_spans(params.out_width + x));
{% for i in range(TAPS_Y) %}
  {% for j in range(TAPS_X) %}
    let weight{{ i }}_{{ j }} = load_row_weights({{ i }}u * params.out_height + y) * load_column_weights({{ j }}u * params.out_width + x);
  {% endfor %}
{% endfor %}
    let end = min((block + 1u) * {{ PLANES }}u, params.planes);
    for (var first = block * {{ PLANES }}u; first < end; first += 4u) {
        let planes = min(first + vec4(0u, 1u, 2u, 3u), vec4(end - 1u));
        let starts = planes * (params.height * params.width) + corner;
        var sum = vec4<f32>();
{% for i in range(TAPS_Y) %}
  {% for j in range(TAPS_X) %}
        if ({{ i }}u < rows && {{ j }}u < columns) {
            sum += weight{{ i }}_{{ j }} * load_four(starts + {{ i }}u * params.width + {{ j }}u);
        }
  {% endfor %}
{% else %}
        for (var i = 0u; i < rows; i++) {
            for (var j = 0u; j < columns; j++) {
                let weight = load_row_weights(i * params.out_height + y) * load_column_weights(j * params.out_width + x);
                sum += weight * load_four(starts + i * params.width + j);
            }
        }
{% endfor %}
{% for n in range(4) %}
        store_result(planes[{{ n }}] * area + pixel, sum[{{ n }}]);
{% endfor %}
    }
}

// @kernel resample_sliding
// For boxes that overlap down the image. An invocation owns ROWS outputs of one column of PLANES planes, and keeps the
// sums across the last TAPS_Y source rows, so that it reads each of those once.
{% set FOURS = range(PLANES // 4) %}
fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let bands = (params.out_height + {{ ROWS - 1 }}u) / {{ ROWS }}u;
    let x = item % params.out_width;
    let top = item / params.out_width % bands * {{ ROWS }}u;
    let block = item / params.out_width / bands;
    let left = u32(load_column_spans(x));
    let columns = u32(load_column_spans(params.out_width + x));
{% for j in range(TAPS_X) %}
    let weight{{ j }} = load_column_weights({{ j }}u * params.out_width + x);
{% endfor %}
{% for f in FOURS %}
    let planes{{ f }} = min(block * {{ PLANES }}u + {{ 4 * f }}u + vec4(0u, 1u, 2u, 3u), vec4(params.planes - 1u));
    var held{{ f }}: array<vec4<f32>, {{ TAPS_Y }}>;
{% endfor %}
    var next = 0u;  // the row after those that are held
    for (var y = top; y < min(top + {{ ROWS }}u, params.out_height); y++) {
        let first = u32(load_row_spans(y));
        let rows = u32(load_row_spans(params.out_height + y));
        if (next < first || next > first + {{ TAPS_Y }}u) { next = first; }
        for (; next < first + {{ TAPS_Y }}u; next++) {
            let corner = min(next, params.height - 1u) * params.width + left;
{% for f in FOURS %}
            var across{{ f }} = vec4<f32>();
{% endfor %}
{% for j in range(TAPS_X) %}
  {% for f in FOURS %}
            let found{{ f }}_{{ j }} = load_four(planes{{ f }} * (params.height * params.width) + corner + select(0u, {{ j }}u, {{ j }}u < columns));
            across{{ f }} += select(vec4<f32>(), weight{{ j }} * found{{ f }}_{{ j }}, {{ j }}u < columns);
  {% endfor %}
{% endfor %}
{% for f in FOURS %}
  {% for i in range(TAPS_Y) %}
            held{{ f }}[{{ i }}] = {{ "across%d" % f if loop.last else "held%d[%d]" % (f, i + 1) }};
  {% endfor %}
{% endfor %}
        }
{% for f in FOURS %}
        var sum{{ f }} = vec4<f32>();
  {% for i in range(TAPS_Y) %}
        sum{{ f }} += select(vec4<f32>(), load_row_weights({{ i }}u * params.out_height + y) * held{{ f }}[{{ i }}], {{ i }}u < rows);
  {% endfor %}
  {% for n in range(4) %}
        store_result((planes{{ f }}[{{ n }}] * params.out_height + y) * params.out_width + x, sum{{ f }}[{{ n }}]);
  {% endfor %}
{% endfor %}
    }
}
