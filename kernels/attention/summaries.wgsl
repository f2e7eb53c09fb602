// Gathers what the gradient kernels need of each query into one load: its two softmax statistics, and
// the dot product of its output with that output's gradient. LANES invocations own a query.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
    var own = Vec();
{% call(item) each() %}
        own += load_grad(start + column) * load_output(start + column);
{% endcall %}
    let product = row_sum(total(own), lane);
    if (row.leads) {
        let at = 2u * row.index;
        store_summaries(4u * row.index, vec4(load_statistics(at), load_statistics(at + 1u), product, 0.0));
    }
}
