// Evenly spaced values. An invocation owns one.

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
{% if WHOLE %}
    store_result(i, result_t(params.whole_first + i32(i) * params.whole_step));
{% else %}
    store_result(i, result_t(fma(f32(i), params.step, params.first)));
{% endif %}
}
