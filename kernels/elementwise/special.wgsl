// Functions of one element whose gradients are expressions in their entries. Each section gives `value`.
{% include "elementwise/functions.wgsl" %}

fn apply() { result = value(f32(input)); }

// @kernel log1p, erfinv
fn log1p(x: f32) -> f32 { return select(logarithm(1.0 + x), log_one_plus(x), abs(x) < 0.3); }

// @kernel log1p
fn value(x: f32) -> f32 { return log1p(x); }

// @kernel expm1
fn value(x: f32) -> f32 { return exp_minus_one(x); }

// @kernel exp2
fn value(x: f32) -> f32 { return or_nan(x, exp2(x)); }

// @kernel log2, log10
// x is 2^exponent times a factor near one, whose natural logarithm `combined` is given.
fn value(x: f32) -> f32 {
    let subnormal = bitcast<u32>(x) < 0x800000u;
    let bits = bitcast<i32>(select(x, f32(bitcast<u32>(x)), subnormal));
    let exponent = (bits - 0x3f3504f3) >> 23u;
    let factor = bitcast<f32>(bits - (exponent << 23u));
    let found = combined(exponent - select(0, 149, subnormal), log_series(factor - 1.0));
    return select(logarithm(x), found, x > 0.0 && is_finite(x));
}

// @kernel log2
fn combined(exponent: i32, natural: f32) -> f32 { return f32(exponent) + natural * 1.4426950408889634; }

// @kernel log10
// The whole part of exponent * log10(2) falls away as an integer product wraps, so the rest is right to seven places.
// A power of ten thus gives a whole number, and flooring the result counts digits.
fn combined(exponent: i32, natural: f32) -> f32 {
    let fraction = f32(exponent * 1292913986) * 0x1p-32f;
    let whole = round(f32(exponent) * 0.3010299956639812 - fraction);
    let rest = fraction + natural * 0.4342944819032518;
    return whole + select(rest, 0.0, whole != 0.0 && abs(rest) < 1e-7);
}

// @kernel erf, erfinv
const ERF_SLOPE = 1.1283791670955126;  // at zero

// Taylor's series, for |x| up to 0.9.
fn erf_near_zero(x: f32) -> f32 {
    let s = x * x;
    let high = 1.0 / 1320.0 - s * (1.0 / 9360.0 - s * (1.0 / 75600.0 - s * (1.0 / 685440.0 - s / 6894720.0)));
    return ERF_SLOPE * x * (1.0 - s * (1.0 / 3.0 - s * (0.1 - s * (1.0 / 42.0 - s * (1.0 / 216.0 - s * high)))));
}

fn erfc(x: f32) -> f32 { return 2.0 * normal_cdf(-1.4142135623730951 * x); }

// @kernel erf
fn value(x: f32) -> f32 { return select(with_sign_of(x, 1.0 - erfc(abs(x))), erf_near_zero(x), abs(x) < 0.9); }

// @kernel erfinv
// Winitzki's closed form has three digits, and a step of Halley's method triples them. Toward 1 that step solves
// erfc(x) = 1 - y, whose sides keep their precision.
fn value(signed_y: f32) -> f32 {
    let y = abs(signed_y);
    let gap = max(1.0 - y, 0.0);  // max keeps a compiler from taking the difference apart
    let depth = -log1p(select(-y * y, -y, y > 0.75)) - select(0.0, log(1.0 + y), y > 0.75);
    let t = 4.330746750799873 - 0.5 * depth;
    let x = sqrt(depth / 0.147 / (sqrt(t * t + depth / 0.147) + t));
    let step = select(erf_near_zero(x) - y, gap - erfc(x), y > 0.75) * exp(x * x) / ERF_SLOPE;
    let size = select(x - step / (1.0 + x * step), infinity(), y == 1.0);
    return select(with_sign_of(signed_y, size), not_a_number(), y > 1.0 || is_nan(y));
}

// @kernel tan
fn value(x: f32) -> f32 {
    let point = cos_sin_of(x);
    return point.y / point.x;
}

// @kernel atan, asin, acos
{% include "elementwise/angle.wgsl" %}
fn other_side(x: f32) -> f32 { return select(sqrt((1.0 - x) * (1.0 + x)), not_a_number(), abs(x) > 1.0); }

// @kernel atan
fn value(x: f32) -> f32 { return angle_of(x, 1.0); }

// @kernel asin
fn value(x: f32) -> f32 { return angle_of(x, other_side(x)); }

// @kernel acos
fn value(x: f32) -> f32 { return angle_of(other_side(x), x); }
