// One Adam or AdamW update, in place, of up to three parameters, since a launch costs more than a small parameter does.
// An invocation owns V neighbouring elements of one. The host works out the scalars in float64: in float32,
// 1 - 0.999 is already off in the fifth digit.

fn run(group: u32, lane: u32) {
    var i = (group * WORKGROUP + lane) * {{ V }}u;
{% for n in range(parameters | length) %}
    if (i < params.counts_{{ n }}) {
        let value = load_parameters_{{ n }}(i);
        let g = load_gradients_{{ n }}(i){{ " * load_grad_scale(0u)" if grad_scale else "" }} + params.penalty * value;
        var mean = load_means_{{ n }}(i);
        var square = load_squares_{{ n }}(i);
        mean += params.mean_rate * (g - mean);
        square += params.square_rate * (g * g - square);
        store_means_{{ n }}(i, mean);
        store_squares_{{ n }}(i, square);
        let step = mean / (sqrt(square) * params.square_correction + params.eps);
        store_parameters_{{ n }}(i, value * params.decay - params.step_size * step);
        return;
    }
    i -= params.counts_{{ n }};
{% endfor %}
}
