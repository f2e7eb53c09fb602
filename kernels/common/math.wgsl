// Scalar maths that WGSL lacks, or leaves too loose. NaN is tested on the bits, because compilers
// fold `x != x`, and `min`, `max` and `clamp` drop a NaN.

const LOWEST = -3.4028234663852886e38;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
// Fast maths, which Metal always uses, may fold away whatever touches a constant infinity or NaN. A launch has fewer
// than 2^31 workgroups, but no compiler knows that, so these two are made at run time.
fn infinity() -> f32 { return from_bits(0x7f800000u >> (params.groups >> 31u)); }
fn not_a_number() -> f32 { return from_bits(0x7fc00000u >> (params.groups >> 31u)); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn nan_in_each(x: vec4<f32>) -> vec4<bool> { return (bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) > vec4(0x7f800000u); }

fn clamp_keeping_nan(x: f32, low: f32, high: f32) -> f32 { return select(clamp(x, low, high), x, is_nan(x)); }

// Exponentiates only negative numbers, so nothing overflows.
fn sigmoid(x: f32) -> f32 {
    let e = exp(-abs(x));
    return select(e, 1.0, x >= 0.0) / (1.0 + e);
}

fn silu(x: f32) -> f32 { return x * sigmoid(x); }

fn silu_slope(x: f32) -> f32 {
    let s = sigmoid(x);
    return s * (1.0 + x * (1.0 - s));
}

// (1 + tanh(u)) / 2 is sigmoid(2u). The gate is exactly 0 or 1 well before |x| = 20, so x is clamped there.
const GELU_LINEAR = 1.5957691216057308;
const GELU_CUBIC = 0.07135481627260025;

fn gelu_tanh_gate(x: f32) -> f32 { return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }
fn gelu_tanh(x: f32) -> f32 { return x * gelu_tanh_gate(clamp(x, -20.0, 20.0)); }

fn gelu_tanh_slope(value: f32) -> f32 {
    let x = clamp_keeping_nan(value, -20.0, 20.0);
    let s = gelu_tanh_gate(x);
    return s + x * s * (1.0 - s) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x);
}
