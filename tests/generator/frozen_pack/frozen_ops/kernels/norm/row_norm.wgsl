// The Euclidean length of each row. LANES invocations own a row, and each loads V elements at a time.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    var squares = Vec();
{% call(item) each() %}
        let value = load_x(row.index * params.width + column);
        squares += value * value;
{% endcall %}
    let sum = row_sum(total(squares), lane);
    if (row.leads) { store_norms(row.index, sqrt(sum + params.eps)); }
}
