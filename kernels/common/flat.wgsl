// Runs a kernel that defines `value_at(i)`, the V results from `i` on. An invocation owns ITEMS of those, a workgroup
// apart, and reads for all of them before it writes any: one scalar load an invocation leaves a GPU's memory half idle.
fn run(group: u32, lane: u32) {
    let first = (group * {{ ITEMS }}u * WORKGROUP + lane) * {{ V }}u;
    if (first >= params.count) { return; }
{% for n in range(ITEMS) %}
    let value{{ n }} = value_at(min(first + {{ n * V }}u * WORKGROUP, params.count - {{ V }}u));
{% endfor %}
{% for n in range(ITEMS) %}
    if (first + {{ n * V }}u * WORKGROUP < params.count) { store_result(first + {{ n * V }}u * WORKGROUP, value{{ n }}); }
{% endfor %}
}
