// Grouped products on matrix units, on the dense product's loop. Every group starts at a whole block.
{% set GROUPED = true %}
{% set EXTRA = bias %}
{% include "experts/tile.wgsl" %}

fn extra_four(group: u32, row: u32, column: u32) -> vec4<f32> {
    var extra = vec4<f32>();
{% for i in range(4 // VC) if bias %}
    if (group < params.num_groups && column + {{ i }}u < params.n) { extra{{ "[%d]" % i if VC == 1 else "" }} = load_bias(group * params.n + column + {{ i }}u); }
{% endfor %}
    return extra;
}

fn finish(group: u32, row: u32, column: u32, sum: result_t) {
    if (row < row_end) { store_result(result_at(group, row, column), sum); }
}
{% include "matrix/edge.wgsl" %}
{% include "units/tiles.wgsl" %}
