// gpt-oss's gate and its gradient, for rows in which gates and ups alternate. An invocation owns one pair.
{% include "common/math.wgsl" %}

fn limited(i: u32) -> vec2<f32> {
    return vec2(clamp_keeping_nan(load_x(2u * i), -infinity(), params.limit), clamp_keeping_nan(load_x(2u * i + 1u), -params.limit, params.limit));
}

// @kernel clamped_swiglu
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let pair = limited(i);
    store_result(i, pair.x * sigmoid(params.alpha * pair.x) * (pair.y + 1.0));
}

// @kernel clamped_swiglu_backward
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let pair = limited(i);
    let slopes = load_grad(i) * vec2((pair.y + 1.0) * silu_slope(params.alpha * pair.x), pair.x * sigmoid(params.alpha * pair.x));
    store_result(2u * i, select(slopes.x, 0.0, load_x(2u * i) > params.limit));
    store_result(2u * i + 1u, select(slopes.y, 0.0, abs(load_x(2u * i + 1u)) > params.limit));
}
