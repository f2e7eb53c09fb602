// Powers. WGSL's own pow is undefined for a base that is negative or zero, and is inexact for whole exponents.
{% include "elementwise/functions.wgsl" %}
{% from "elementwise/operands.wgsl" import operand %}

{% if result.scalar == "f32" %}
fn by_squaring(base: T, count: u32) -> T {
    var product = T(1);
    var square = base;
    for (var rest = count; rest > 0u; rest >>= 1u) {
        if ((rest & 1u) == 1u) { product *= square; }
        square *= square;
    }
    return product;
}

fn power(base: f32, by: f32) -> f32 {
    if ((by == 0.0 && !is_nan(by)) || (base == 1.0 && !is_nan(base))) { return 1.0; }
    if (is_nan(base) || is_nan(by)) { return not_a_number(); }
    let whole = by == floor(by);
    if (whole && abs(by) <= 16.0) { return by_squaring(select(base, 1.0 / base, by < 0.0), u32(abs(by))); }
    if (base < 0.0 && !whole && is_finite(base)) { return not_a_number(); }
    let size = select(exp(by * logarithm(abs(base))), 1.0, abs(base) == 1.0);
    return select(size, -size, base < 0.0 && whole && abs(by) < 16777216.0 && (u32(abs(by)) & 1u) == 1u);
}
{% else %}
{% include "common/integers.wgsl" %}
fn power(base: i32, by: i32) -> i32 {
    if (by < 0 && abs(base) != 1) { return 0; }
    var product = 1;
    var square = base;
    for (var rest = u32(abs(by)); rest > 0u; rest >>= 1u) {
        if ((rest & 1u) == 1u) { product = checked_mul_add(product, square, 0); }
        if (rest > 1u) { square = checked_mul_add(square, square, 0); }
    }
    return product;
}
{% endif %}

// @kernel pow
fn apply() { result = power({{ operand(input, result.dtype) }}, {{ operand(exponent, result.dtype) }}); }

// @kernel pow_backward
fn apply() {
    let base = {{ operand(input, grad.dtype) }};
    let by = {{ operand(exponent, grad.dtype) }};
{% if of_exponent %}
    result = select(grad * power(base, by) * logarithm(base), 0.0, base == 0.0 && by >= 0.0);
{% else %}
    result = select(grad * by * power(base, by - 1.0), 0.0, by == 0.0 && !is_nan(by));
{% endif %}
}
