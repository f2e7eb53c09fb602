// Functions whose WGSL builtins are too loose, or undefined, somewhere that PyTorch's are not.
{% include "common/math.wgsl" %}
{% include "common/turns.wgsl" %}

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }
fn or_nan(x: f32, value: f32) -> f32 { return select(value, x, is_nan(x)); }
fn with_sign_of(x: f32, size: f32) -> f32 { return from_bits((bitcast<u32>(x) & 0x80000000u) | (bitcast<u32>(size) & 0x7fffffffu)); }

// log(1 + x) for x from -0.3 to 0.42, as the series of 2 atanh(x / (2 + x)).
fn log_series(x: f32) -> f32 {
    let r = x / (2.0 + x);
    let s = r * r;
    return 2.0 * r * (1.0 + s * (1.0 / 3.0 + s * (0.2 + s * (1.0 / 7.0 + s / 9.0))));
}

fn log_one_plus(x: f32) -> f32 { return select(log(1.0 + x), log_series(x), abs(x) < 0.3); }

fn logarithm(x: f32) -> f32 {
    if (x == 0.0) { return -infinity(); }
    if (x < 0.0 || !is_finite(x)) { return select(x, not_a_number(), x < 0.0); }
    // The builtin may misread a subnormal, which is its bits times 2^-149.
    let subnormal = bitcast<u32>(x) < 0x800000u;
    let far = log(select(x, f32(bitcast<u32>(x)), subnormal)) - select(0.0, 103.27892990343184, subnormal);
    return select(far, log_one_plus(x - 1.0), abs(x - 1.0) < 0.3);
}

// exp(x) - 1.
fn exp_minus_one(x: f32) -> f32 {
    let near = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x / 5040.0))))));
    return select(exp(x) - 1.0, near, abs(x) < 0.35);
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let e = exp_minus_one(-2.0 * abs(x));
    return or_nan(x, select(-e, e, x < 0.0) / (e + 2.0));
}

fn hyperbolic_tangent_slope(x: f32) -> f32 { return 4.0 * sigmoid(2.0 * x) * sigmoid(-2.0 * x); }

fn soft_plus(x: f32) -> f32 { return or_nan(x, max(x, 0.0) + log_one_plus(exp(-abs(x)))); }

// The standard normal distribution function, from a Chebyshev fit of erfc that holds seven digits in the tails too.
fn normal_cdf(x: f32) -> f32 {
    let z = min(abs(x), 20.0) * 0.7071067811865476;
    let t = 1.0 / (1.0 + 0.5 * z);
    let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    let fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high))));
    let tail = 0.5 * t * exp(fit - z * z);
    return or_nan(x, select(1.0 - tail, tail, x < 0.0));
}

// The bits of 1 / (2 pi), after a word of zeros.
const INVERSE_TURN = array(0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);

// (cos, sin) of any angle. A float is an integer times a power of two, which picks the bits of 1 / (2 pi) that matter.
fn cos_sin_of(x: f32) -> vec2<f32> {
    if (!is_finite(x)) { return vec2(not_a_number()); }
    if (abs(x) < 0.78) { return cos_sin_near_zero(x); }
    let bits = bitcast<u32>(x);
    let first = ((bits >> 23u) & 0xffu) - 118u;
    let shift = first % 32u;
    var table = INVERSE_TURN;
    let words = vec3(table[first / 32u], table[first / 32u + 1u], table[first / 32u + 2u]);
    let window = (words.xy << vec2(shift)) | ((words.yz >> vec2(1u)) >> vec2(31u - shift));
    let turns = turns_of((bits & 0x7fffffu) | 0x800000u, window.x, window.y);
    return cos_sin(select(turns, 0u - turns, x < 0.0));
}
