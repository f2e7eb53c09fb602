// gather within long rows. A pick that misses a core's cache costs a transfer of eight elements, so a workgroup is large
// enough to have its core to itself. It holds ITEMS picks a lane, and serves them from one window of the row at a time.
fn run(group: u32, lane: u32) {
    let line = group / params.shares;
    let first = line * params.picks + group % params.shares * {{ ITEMS }}u * WORKGROUP + lane;
    let end = (line + 1u) * params.picks;
    // An item is an index until its bit here is cleared, and then the element.
    var waiting = {{ 2 ** ITEMS - 1 }}u;
{% for n in range(ITEMS) %}
    var item{{ n }} = bitcast<u32>(load_index(min(first + {{ n }}u * WORKGROUP, end - 1u)));
{% endfor %}
    for (var low = 0u; low < params.rows; low += params.window) {
        if (low > 0u) { workgroupBarrier(); }
        let extent = min(params.window, params.rows - low);
{% for n in range(ITEMS) %}
        if (item{{ n }} - low < extent && (waiting & {{ 2 ** n }}u) != 0u) {
            item{{ n }} = bitcast<u32>(load_source(line * params.rows + item{{ n }}));
            waiting ^= {{ 2 ** n }}u;
        }
{% endfor %}
    }
    if (waiting != 0u) {
{% for n in range(ITEMS) %}
        if ((waiting & {{ 2 ** n }}u) != 0u && !check_index(bitcast<i32>(item{{ n }}), params.rows)) { item{{ n }} = 0u; }
{% endfor %}
    }
{% for n in range(ITEMS) %}
    if (first + {{ n }}u * WORKGROUP < end) { store_result(first + {{ n }}u * WORKGROUP, bitcast<result_t>(item{{ n }})); }
{% endfor %}
}
