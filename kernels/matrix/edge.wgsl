// Calls `finish` for four neighbouring columns, of which the last ones may lie past the edge.
fn finish_four(slice: u32, row: u32, column: u32, sum: vec4<f32>) {
    if (row < params.m && column < params.n) {
{% if result.vector == 4 %}
        finish(slice, row, column, sum);
{% else %}
        finish(slice, row, column, sum.x);
  {% for i in (1, 2, 3) %}
        if (column + {{ i }}u < params.n) { finish(slice, row, column + {{ i }}u, sum[{{ i }}]); }
  {% endfor %}
{% endif %}
    }
}
