// A leaky relu with learned slopes. Given a `grad`, the gradient of the input or, with OF_SLOPES, of each element's slope.

fn apply() {
{% if OF_SLOPES %}
    result = select(grad * input, 0.0, input > 0.0);
{% else %}
    let passed = {{ "grad" if grad else "input" }};
    result = select(passed * slopes, passed, input > 0.0);
{% endif %}
}
