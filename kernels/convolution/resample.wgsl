// A weighted sum over a box of each plane of [planes, height, width]. For each output row and column, the spans give
// its first source and how many there are. An invocation owns one output pixel of PLANES planes, which share its index
// arithmetic and its weights. TAPS_Y and TAPS_X, if not zero, bound the counts and keep the weights in registers.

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
        // Four planes at a time, so that their loads are in flight together. Past the last, they repeat it.
        let planes = min(first + vec4(0u, 1u, 2u, 3u), vec4(end - 1u));
        let starts = planes * (params.height * params.width) + corner;
        var sum = vec4<f32>();
{% for i in range(TAPS_Y) %}
  {% for j in range(TAPS_X) %}
        if ({{ i }}u < rows && {{ j }}u < columns) {
            sum += weight{{ i }}_{{ j }} * vec4({% for n in range(4) %}load_input(starts[{{ n }}] + {{ i }}u * params.width + {{ j }}u), {% endfor %});
        }
  {% endfor %}
{% else %}
        for (var i = 0u; i < rows; i++) {
            for (var j = 0u; j < columns; j++) {
                let weight = load_row_weights(i * params.out_height + y) * load_column_weights(j * params.out_width + x);
                sum += weight * vec4({% for n in range(4) %}load_input(starts[{{ n }}] + i * params.width + j), {% endfor %});
            }
        }
{% endfor %}
{% for n in range(4) %}
        store_result(planes[{{ n }}] * area + pixel, sum[{{ n }}]);
{% endfor %}
    }
}
