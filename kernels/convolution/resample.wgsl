// A weighted sum over a box of each plane of [planes, height, width]. For each output row and column, the spans give
// its first source and how many there are. An invocation serves several planes, which share its index arithmetic and
// its weights. Past the last plane, it repeats that.

fn load_four(at: vec4<u32>) -> vec4<f32> { return vec4(load_input(at.x), load_input(at.y), load_input(at.z), load_input(at.w)); }

// @kernel resample
// An invocation owns one output pixel of PLANES planes, and takes them four at a time so that their loads are in flight
// together. TAPS_Y and TAPS_X, if not zero, bound the counts and keep the weights in registers.
{% from "convolution/box.wgsl" import each_in_box %}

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
  {% call each_in_box("rows", "columns", FLAT) %}
        let weight = load_row_weights(i * params.out_height + y) * load_column_weights(j * params.out_width + x);
        sum += weight * load_four(starts + i * params.width + j);
  {% endcall %}
{% endfor %}
{% for n in range(4) %}
        store_result(planes[{{ n }}] * area + pixel, sum[{{ n }}]);
{% endfor %}
    }
}

// @kernel resample_sliding
// For boxes that overlap down the image. An invocation owns ROWS outputs of V neighbouring columns, in PLANES planes. It
// keeps the sums across the last TAPS_Y source rows, so that it reads each of those once.
{% include "common/vector.wgsl" %}
alias Places = {{ "vec4<u32>" if V == 4 else "u32" }};

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let line = item * V / params.out_width;
    let x = item * V - line * params.out_width;
    let block = line / params.bands;
    let top = (line - block * params.bands) * {{ ROWS }}u;
    let left = Places(load_column_spans(x));
    let columns = Places(load_column_spans(params.out_width + x));
{% for j in range(TAPS_X) %}
    let used{{ j }} = Places({{ j }}u) < columns;
    let place{{ j }} = select(left, left + {{ j }}u, used{{ j }});
    let weight{{ j }} = load_column_weights({{ j }}u * params.out_width + x);
{% endfor %}
{% for p in range(PLANES) %}
    let plane{{ p }} = min(block * {{ PLANES }}u + {{ p }}u, params.planes - 1u);
    var held{{ p }}: array<Vec, {{ TAPS_Y }}>;
{% endfor %}
    var next = 0u;  // the row after those that are held
    for (var y = top; y < min(top + {{ ROWS }}u, params.out_height); y++) {
        let first = u32(load_row_spans(y));
        let rows = u32(load_row_spans(params.out_height + y));
{% for i in range(TAPS_Y) %}
        let share{{ i }} = load_row_weights({{ i }}u * params.out_height + y);
{% endfor %}
        if (next < first || next > first + {{ TAPS_Y }}u) { next = first; }
        for (; next < first + {{ TAPS_Y }}u; next++) {
{% for p in range(PLANES) %}
            let start{{ p }} = (plane{{ p }} * params.height + min(next, params.height - 1u)) * params.width;
  {% for i in range(1, TAPS_Y) %}
            held{{ p }}[{{ i - 1 }}] = held{{ p }}[{{ i }}];
  {% endfor %}
            held{{ p }}[{{ TAPS_Y - 1 }}] =
  {% for j in range(TAPS_X) %}
                select(Vec(), weight{{ j }} * {{ "load_four" if V == 4 else "load_input" }}(start{{ p }} + place{{ j }}), used{{ j }}){{ ";" if loop.last else " +" }}
  {% endfor %}
{% endfor %}
        }
{% for p in range(PLANES) %}
        var sum{{ p }} = Vec();
{% endfor %}
{% for i in range(TAPS_Y) %}
        if ({{ i }}u < rows) { {% for p in range(PLANES) %}sum{{ p }} += share{{ i }} * held{{ p }}[{{ i }}]; {% endfor %}}
{% endfor %}
{% for p in range(PLANES) %}
        store_result((plane{{ p }} * params.out_height + y) * params.out_width + x, sum{{ p }});
{% endfor %}
    }
}
