// Steps along a gradient, or along a running sum of gradients.

// @kernel sgd_step
fn apply() {
    var step = grad + params.penalty * param;
{% if velocity %}
    velocity = params.momentum * velocity + params.rate * step;
    step = {{ "step + params.momentum * velocity" if NESTEROV else "velocity" }};
{% endif %}
    param = param * params.decay - params.lr * step;
}

// @kernel muon_direction
fn apply() {
    velocity = mix(grad, velocity, params.momentum);
    result = {{ "mix(grad, velocity, params.momentum)" if NESTEROV else "velocity" }};
}
