// Keeps the diagonals of each matrix from `low` to `high`, counted up from the main one, and zeroes the rest.
// An invocation owns V neighbouring elements of a row.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let line = i / params.columns;
    let first = i32(i - line * params.columns) - i32(line % params.rows);
{% if V == 4 %}
    let above = first + vec4(0, 1, 2, 3);
    let kept = (above >= vec4(params.low)) & (above <= vec4(params.high));
{% else %}
    let kept = first >= params.low && first <= params.high;
{% endif %}
    store_result(i, select(result_t(0), load_input(i), kept));
}
