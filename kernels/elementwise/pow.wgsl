// Powers. WGSL's own pow is undefined for a base that is negative or zero, and is inexact for whole exponents.
{% include "elementwise/functions.wgsl" %}

fn by_squaring(base: T, count: u32) -> T {
    var product = T(1);
    var square = base;
    for (var rest = count; rest > 0u; rest >>= 1u) {
        if ((rest & 1u) == 1u) { product *= square; }
        square *= square;
    }
    return product;
}

{% if result.scalar == "f32" %}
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
fn power(base: i32, by: i32) -> i32 { return select(by_squaring(base, u32(abs(by))), 0, by < 0 && abs(base) != 1); }
{% endif %}

// @kernel pow
fn apply() { result = power(T(input), T(exponent)); }

// @kernel pow_backward
fn apply() {
    let base = f32(input);
    let by = f32(exponent);
{% if of_exponent %}
    result = select(grad * power(base, by) * logarithm(base), 0.0, base == 0.0 && by >= 0.0);
{% else %}
    result = select(grad * by * power(base, by - 1.0), 0.0, by == 0.0 && !is_nan(by));
{% endif %}
}
