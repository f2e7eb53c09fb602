// Losses that compare one prediction with one target. `terms` gives the loss, and its derivatives by the
// prediction and by the target; the kernel keeps the one that `part` names.
{% include "elementwise/functions.wgsl" %}

fn terms(x: f32, y: f32) -> vec3<f32> {
{% if kind == "squared" %}
    let d = x - y;
    return vec3(d * d, 2.0 * d, -2.0 * d);
{% elif kind == "smooth" %}
    // With beta = 0 this is the absolute error.
    let d = x - y;
    let near = abs(d) < params.beta && !is_nan(d);
    let slope = select(f32(d > 0.0) - f32(d < 0.0), d / params.beta, near);
    return vec3(select(abs(d) - 0.5 * params.beta, 0.5 * d * slope, near), slope, -slope);
{% elif kind == "huber" %}
    let d = x - y;
    let slope = clamp_keeping_nan(d, -params.beta, params.beta);
    return vec3(slope * (d - 0.5 * slope), slope, -slope);
{% elif kind == "probability" %}
    // The floors are PyTorch's. They keep a prediction of exactly 0 or 1 finite.
    let if_one = select(min(-logarithm(x), 100.0), 100.0, x == 0.0);
    let if_zero = select(-log_one_plus(-x), 100.0, x == 1.0);
    return vec3(y * if_one + (1.0 - y) * if_zero, (x - y) / max(x * (1.0 - x), 1e-12), if_one - if_zero);
{% elif kind == "logistic" %}
    let positive = {{ "pos_weight" if pos_weight else "1.0" }};
    let if_one = positive * soft_plus(-x);
    let if_zero = soft_plus(x);
    return vec3(y * if_one + (1.0 - y) * if_zero, (1.0 - y) * sigmoid(x) - y * positive * sigmoid(-x), if_one - if_zero);
{% elif kind == "clipped" %}
    // PPO's, of the logarithm of a ratio and an advantage. The ratio is held once it has moved by beta in the policy's favour.
    let ratio = exp(x);
    let bound = 1.0 + select(params.beta, -params.beta, y < 0.0);
    let held = select((ratio > bound), (ratio < bound), y < 0.0) && !is_nan(x);
    let used = select(ratio, bound, held);
    return vec3(-used * y, select(-ratio * y, 0.0, held), -used);
{% elif kind == "divergence" %}
    let log_y = logarithm(y);
    return vec3(select(y * log_y, 0.0, y == 0.0 && !is_nan(y)) - y * x, -y, log_y + 1.0 - x);
{% else %}
    let p = exp(y);
    return vec3(p * (y - x), -p, p * (y - x + 1.0));
{% endif %}
}

// @kernel loss_terms
fn apply() { result = {{ "grad * " if grad else "" }}terms(input, wanted)[{{ part }}]; }

// @kernel probability_terms
fn apply() {
    if (is_nan(input) || is_nan(wanted) || min(input, wanted) < 0.0 || max(input, wanted) > 1.0) { report_invalid(); }
    result = terms(input, wanted)[{{ part }}];
}
