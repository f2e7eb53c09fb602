// One AdamW update, in place. An invocation owns V neighbouring parameters. The host works out the
// scalars in float64: in float32, 1 - 0.999 is already off in the fifth digit.

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let g = load_grad(i){{ " * load_grad_scale(0u)" if grad_scale else "" }};
    var mean = load_exp_avg(i);
    var square = load_exp_avg_sq(i);
    let value = load_param(i);
    mean += params.mean_rate * (g - mean);
    square += params.square_rate * (g * g - square);
    store_exp_avg(i, mean);
    store_exp_avg_sq(i, square);
    let step = mean / (sqrt(square) * params.square_correction + params.eps);
    store_param(i, value * params.decay - params.step_size * step);
}
