// The last step of a softmax, or of its gradient, whose lines were reduced by an earlier launch.
{% include "elementwise/functions.wgsl" %}

// @kernel softmax_finish
fn apply() {
    let bounded = select(not_a_number(), mass, mass > 0.0 && is_finite(mass));
    let shifted = f32(input) - peak;
    result = {{ "shifted - logarithm(bounded)" if LOG else "exp(shifted) / bounded" }};
}

// @kernel softmax_backward_finish
fn apply() { result = {{ "grad - exp(output) * along" if LOG else "output * (grad - along)" }}; }
