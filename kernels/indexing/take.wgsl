// Elements picked by index.

// @kernel embedding, index_select, gather
// The source is [outer, rows, width] and the result [outer, picks, width]. With EACH there is an index for each
// output, and otherwise one for each pick. An invocation owns V neighbouring outputs.
fn run(group: u32, lane: u32) {
    let first = (group * {{ ITEMS }}u * WORKGROUP + lane) * {{ V }}u;
{% for n in range(ITEMS) %}
    let i{{ n }} = min(first + {{ n * V }}u * WORKGROUP, params.count - {{ V }}u);
    let line{{ n }} = i{{ n }} / params.width;
    let outer{{ n }} = line{{ n }} / params.picks;
    let row{{ n }} = load_index({{ "i%d" % n if EACH else "line%d - outer%d * params.picks" % (n, n) }});
{% endfor %}
{% for n in range(ITEMS) %}
    let value{{ n }} = load_source((outer{{ n }} * params.rows + min(u32(row{{ n }}), params.rows - 1u)) * params.width + (i{{ n }} - line{{ n }} * params.width));
{% endfor %}
{% for n in range(ITEMS) %}
    if (first + {{ n * V }}u * WORKGROUP < params.count) { store_result(i{{ n }}, select(result_t(), value{{ n }}, check_index(row{{ n }}, params.rows))); }
{% endfor %}
}

// @kernel flat_index
// A negative index counts from the end. One out of range is reported, and gives -1, which nothing reads or writes.
fn apply() {
    let wrapped = select(index, index + i32(params.extent), index < 0 && index >= -i32(params.extent));
    result = select(-1, before * i32(params.extent) + wrapped, check_index(wrapped, params.extent) && before >= 0);
}
