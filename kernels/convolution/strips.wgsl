// Pooling with small square windows that overlap, where a load for each tap would cost more than the memory does. An
// invocation owns ROWS rows of four outputs. It reads each source row once, as vectors, and pools across and then down.

// @kernel max_pool_strips
// Padding repeats the nearest pixel, which is in the same window. The first of equal values wins, and the last NaN.
{% include "common/math.wgsl" %}
struct Part { value: vec4<f32>, place: vec4<i32> }

fn padding(edge: f32) -> vec4<f32> { return vec4(edge); }
fn part(value: vec4<f32>, place: vec4<i32>, inside: bool) -> Part { return Part(value, place); }

fn joined(a: Part, b: Part) -> Part {
    let wins = (b.value > a.value) | nan_in_each(b.value);
    return Part(select(a.value, b.value, wins), select(a.place, b.place, wins));
}

fn finish(at: u32, y: u32, x: u32, best: Part) {
    store_result(at, best.value);
{% if places %}
    store_places(at, best.place);
{% endif %}
}

// @kernel sum_windows
fn padding(edge: f32) -> vec4<f32> { return vec4(0.0); }
fn part(value: vec4<f32>, place: vec4<i32>, inside: bool) -> vec4<f32> { return select(vec4(0.0), value, inside); }
fn joined(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> { return a + b; }
fn finish(at: u32, y: u32, x: u32, sum: vec4<f32>) { store_result(at, sum * load_row_weights(y) * load_column_weights(x)); }

// @kernel max_pool_strips, sum_windows
{% set BEFORE = (PAD + 3) // 4 %}
{% set VECTORS = range(BEFORE + (3 * STRIDE + SIZE - PAD + 3) // 4) %}

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    if (item >= params.count) { return; }
    let line = 4u * item / params.out_width;
    let x = 4u * item - line * params.out_width;
    let plane = line / params.bands;
    let top = (line - plane * params.bands) * {{ ROWS }}u;
    let width = i32(params.width);
    let left = i32(x) * {{ STRIDE }};
{% for r in range((ROWS - 1) * STRIDE + SIZE) %}
    let wanted{{ r }} = i32(top) * {{ STRIDE }} + {{ r - PAD }};
    let y{{ r }} = clamp(wanted{{ r }}, 0, i32(params.height) - 1);
  {% for v in VECTORS %}
    {% set column = "left + %d" % (4 * (v - BEFORE)) %}
    var piece{{ r }}_{{ v }} = load_input((plane * params.height + u32(y{{ r }})) * params.width + u32(clamp({{ column }}, 0, width - 4)));
    piece{{ r }}_{{ v }} = select(padding(piece{{ r }}_{{ v }}.{{ "x" if v < BEFORE else "w" }}), piece{{ r }}_{{ v }}, u32({{ column }}) < params.width);
  {% endfor %}
  {% for j in range(SIZE) %}
    let tap{{ r }}_{{ j }} = part(
        vec4({% for n in range(4) %}{% set at = 4 * BEFORE - PAD + n * STRIDE + j %}piece{{ r }}_{{ at // 4 }}[{{ at % 4 }}], {% endfor %}),
        y{{ r }} * width + clamp(left + {{ j - PAD }} + vec4(0, 1, 2, 3) * {{ STRIDE }}, vec4(0), vec4(width - 1)),
        y{{ r }} == wanted{{ r }},
    );
    {{ "row%d = joined(row%d, tap%d_%d);" % (r, r, r, j) if j else "var row%d = tap%d_0;" % (r, r) }}
  {% endfor %}
{% endfor %}
{% for n in range(ROWS) %}
    if (top + {{ n }}u < params.out_height) {
        var whole = row{{ n * STRIDE }};
  {% for i in range(1, SIZE) %}
        whole = joined(whole, row{{ n * STRIDE + i }});
  {% endfor %}
        finish((plane * params.out_height + top + {{ n }}u) * params.out_width + x, top + {{ n }}u, x, whole);
    }
{% endfor %}
}
