// Steps along a gradient over the root of a moving average of its squares. One invocation owns one element.

fn gradient(i: u32) -> f32 {
    return load_grad(i) + params.penalty * load_param(i);
}

fn moved_square(i: u32, g: f32) -> f32 {
    let average = mix(load_square(i), g * g, params.rate);
    store_square(i, average);
    return average;
}

// @kernel rmsprop_step
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let g = gradient(i);
    var spread = moved_square(i, g);
{% if mean %}
    let centre = mix(load_mean(i), g, params.rate);
    store_mean(i, centre);
    spread = max(spread - centre * centre, 0.0);  // rounding could make it negative
{% endif %}
    var step = g / (sqrt(spread) + params.eps);
{% if velocity %}
    step += params.momentum * load_velocity(i);
    store_velocity(i, step);
{% endif %}
    store_param(i, load_param(i) - params.lr * step);
}

// @kernel adadelta_step
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let g = gradient(i);
    let before = load_moved(i);
    let step = g * sqrt(before + params.eps) / sqrt(moved_square(i, g) + params.eps);
    store_moved(i, mix(before, step * step, params.rate));
    store_param(i, load_param(i) - params.lr * step);
}

// @kernel amsgrad_step
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let g = load_grad(i){% if grad_scale %} * load_grad_scale(0u){% endif %} + params.penalty * load_param(i);
    let centre = mix(load_mean(i), g, params.mean_rate);
    let largest = max(load_peak(i), moved_square(i, g));
    store_mean(i, centre);
    store_peak(i, largest);
    store_param(i, params.decay * load_param(i) - params.lr * centre / (sqrt(largest) * params.square_correction + params.eps));
}
