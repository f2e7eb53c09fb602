// Functions of two numbers, in float32.
{% include "elementwise/functions.wgsl" %}

// @kernel atan2
{% include "elementwise/angle.wgsl" %}
fn apply() { result = angle_of(f32(input), f32(other)); }

// @kernel logaddexp
fn apply() {
    let x = f32(input);
    let y = f32(other);
    let gap = select(abs(x - y), 0.0, x == y);  // two like infinities have none
    result = or_nan(x, or_nan(y, max(x, y) + log_one_plus(exp(-gap))));
}

// @kernel lerp
// It starts from the nearer end, so weights of 0 and 1 give the ends exactly.
fn apply() {
    let share = f32(weight);
    let near = abs(share) < 0.5;
    result = select(end, input, near) + select(share - 1.0, share, near) * (end - input);
}

// @kernel isclose
fn apply() {
    let x = f32(input);
    let y = f32(other);
    let near = is_finite(x) && is_finite(y) && abs(x - y) <= params.atol + params.rtol * abs(y);
    let both_nan = params.equal_nan != 0u && is_nan(x) && is_nan(y);
    result = i32(select(near || x == y, both_nan, is_nan(x) || is_nan(y)));
}
