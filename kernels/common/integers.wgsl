// int32 arithmetic that reports an overflow in place of wrapping. Include it only where the result is int32, since it
// costs a binding.

// a * b + c. A result that has wrapped is off by a multiple of 2^32, far more than the same sum in floats is.
fn checked_mul_add(a: i32, b: i32, c: i32) -> i32 { return checked(a * b + c, f32(a) * f32(b) + f32(c)); }

// `wrapped`, if it is the true value, of which `estimate` is within 2^30 or a quarter.
fn checked(wrapped: i32, estimate: f32) -> i32 {
    if (abs(estimate - f32(wrapped)) > 0x1p31f) { report_overflow(); }
    return wrapped;
}

// Truncates. NaN does not fit.
fn checked_i32(x: f32) -> i32 {
    let bits = bitcast<u32>(x);
    if ((bits & 0x7fffffffu) >= 0x4f000000u && bits != 0xcf000000u) { report_overflow(); }
    return i32(x);
}
{# Defines `carry(a, b)`: the true sum is a + b + carry * 2^32. With the carries, a long sum is exact in any order. #}
{% macro carry(type) %}
fn carry(a: {{ type }}, b: {{ type }}) -> {{ type }} {
    let wrapped = ((a ^ (a + b)) & (b ^ (a + b))) < {{ type }}(0);
    return select({{ type }}(0), select({{ type }}(1), {{ type }}(-1), a < {{ type }}(0)), wrapped);
}
{% endmacro %}
