// Rounding, and division with a remainder. WGSL's division may be 2.5 ulps off, so that 6 / 3 could truncate to 1, and
// its `%` is x - y * trunc(x / y), which is no remainder of a large x. Here both are long division of the significands.
{% include "elementwise/functions.wgsl" %}
{% from "elementwise/operands.wgsl" import operand %}
{% set FLOAT = result.scalar == "f32" %}

// @kernel floor
fn apply() { result = {{ "floor(input)" if FLOAT else "input" }}; }

// @kernel ceil
fn apply() { result = {{ "ceil(input)" if FLOAT else "input" }}; }

// @kernel trunc
fn apply() { result = {{ "trunc(input)" if FLOAT else "input" }}; }

// @kernel sign
fn apply() { result = select(T(input > T(0)) - T(input < T(0)), T(0), is_nan(f32(input))); }

// @kernel round, whole_quotient, remainder
fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_normal(x: f32) -> bool { return magnitude(x) - 0x800000u < 0x7f000000u; }
// |x| is significand(x) * 2^(biased_exponent(x) - 150).
fn significand(x: f32) -> u32 { return (magnitude(x) & 0x7fffffu) | select(0u, 0x800000u, is_normal(x)); }
fn biased_exponent(x: f32) -> i32 { return max(i32(magnitude(x) >> 23u), 1); }

// x / y, rounded to the nearest. That is never a tie, so 25 bits decide.
fn nearest_quotient(x: f32, y: f32) -> f32 {
    let divisor = max(significand(y), 1u);
    let short = significand(x) < divisor;
    let exponent = biased_exponent(x) - biased_exponent(y) + 127 - i32(short);
    var digits = 1u;
    var rest = (significand(x) << u32(short)) - divisor;
{% for _ in range(3) %}
    digits = (digits << 8u) | ((rest << 8u) / divisor);
    rest = (rest << 8u) % divisor;
{% endfor %}
    let size = (u32(exponent - 1) << 23u) + ((digits + 1u) >> 1u);
    let quotient = from_bits(size | ((bitcast<u32>(x) ^ bitcast<u32>(y)) & 0x80000000u));
    return select(x / y, quotient, is_normal(x) && is_normal(y) && exponent > 0 && exponent < 255);
}

// @kernel round
{% if not FLOAT %}
fn apply() { result = input; }
{% elif SIDE > 0 %}
fn apply() { result = nearest_quotient(round(input * params.scale), params.scale); }
{% elif SIDE < 0 %}
fn apply() { result = round(nearest_quotient(input, params.scale)) * params.scale; }
{% else %}
fn apply() { result = round(input); }
{% endif %}

// @kernel whole_quotient, remainder
{% if FLOAT %}
// The exact remainder of a division that rounds toward zero.
fn left_over(x: f32, y: f32) -> f32 {
    if (!is_finite(x) || is_nan(y) || magnitude(y) == 0u) { return not_a_number(); }
    if (magnitude(x) < magnitude(y)) { return x; }
    var rest = significand(x) % significand(y);
    for (var places = biased_exponent(x) - biased_exponent(y); places > 0; places -= 8) {
        rest = (rest << u32(min(places, 8))) % significand(y);
    }
    let size = bitcast<i32>(f32(rest)) + ((biased_exponent(y) - 150) << 23u);
    return with_sign_of(x, select(0.0, bitcast<f32>(size), rest != 0u && size >= 0x800000));
}
{% else %}
// Adapters differ on the division of negative integers, so it is done on their sizes.
fn size_of(x: i32) -> u32 { return select(u32(x), 0u - u32(x), x < 0); }

fn left_over(x: i32, y: i32) -> i32 {
    if (y == 0) { report_invalid(); }
    return i32(size_of(x) % max(size_of(y), 1u)) * select(1, -1, x < 0);
}
{% endif %}

// Whether the quotient is to be one less than if it were rounded toward zero.
fn steps_down(rest: T, y: T) -> bool { return params.downward != 0u && rest != T(0) && (rest < T(0)) != (y < T(0)); }

// @kernel remainder
fn apply() {
    let y = {{ operand(other, result.dtype) }};
    let rest = left_over({{ operand(input, result.dtype) }}, y);
    result = select(rest, rest + y, steps_down(rest, y));
}

// @kernel whole_quotient
{% if FLOAT %}
// Rounding down takes the remainder off first, as Python does, so that 1 // 0.1 is 9.
fn apply() {
    let x = f32(input);
    let y = f32(other);
    if (params.downward == 0u || magnitude(y) == 0u) {
        result = trunc(nearest_quotient(x, y));
    } else {
        let rest = left_over(x, y);
        result = round(nearest_quotient(x - rest, y)) - f32(steps_down(rest, y));
    }
}
{% else %}
fn apply() {
    let size = size_of(input) / max(size_of(other), 1u) + u32(steps_down(left_over(input, other), other));
    let negative = (input < 0) != (other < 0);
    if (!negative && size > 0x7fffffffu) { report_overflow(); }
    result = i32(select(size, 0u - size, negative));
}
{% endif %}
