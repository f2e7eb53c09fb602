// Evenly spaced values. An invocation owns one, and counts from the nearer end, so that both ends are exact.

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.steps) { return; }
    let left = params.steps - 1u - i;
    store_result(i, select(fma(f32(i), params.step, params.start), fma(f32(left), -params.step, params.end), left < i));
}
