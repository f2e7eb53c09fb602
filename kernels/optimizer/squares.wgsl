// Sums of squares over up to six tensors in one launch. They are taken end to end, and LANES invocations own
// one chunk of that run.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn element(index: u32) -> Vec {
    var i = index;
    var found = Vec();
{% for x in tensors %}
    if (i < params.counts_{{ loop.index0 }}) { found = load_{{ x.name }}(i); } else {
    i -= params.counts_{{ loop.index0 }};
{% endfor %}
    {{ "}" * tensors | length }}
    return found;
}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    var own = Vec();
{% call(item) each() %}
        let x = element(row.index * params.width + column);
        own += x * x;
{% endcall %}
    let sum = row_sum(total(own), lane);
    if (row.leads) { store_result(row.index, sum); }
}
