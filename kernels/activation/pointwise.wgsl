// Functions of one element. Each section gives `value` and its derivative, `slope`. Given a `grad`, the
// kernel is the function's backward pass.
{% include "elementwise/functions.wgsl" %}

fn apply() { result = {{ "grad * slope(f32(input))" if grad else "value(f32(input))" }}; }

// @kernel exp
fn value(x: f32) -> f32 { return exp(x); }
fn slope(x: f32) -> f32 { return exp(x); }

// @kernel log
fn value(x: f32) -> f32 { return logarithm(x); }
fn slope(x: f32) -> f32 { return 1.0 / x; }

// @kernel sqrt
fn value(x: f32) -> f32 { return select(sqrt(x), not_a_number(), x < 0.0); }
fn slope(x: f32) -> f32 { return 0.5 / value(x); }

// @kernel rsqrt
fn value(x: f32) -> f32 { return select(inverseSqrt(x), not_a_number(), x < 0.0); }
fn slope(x: f32) -> f32 { return -0.5 * value(x) / x; }

// @kernel sin
fn value(x: f32) -> f32 { return cos_sin_of(x).y; }
fn slope(x: f32) -> f32 { return cos_sin_of(x).x; }

// @kernel cos
fn value(x: f32) -> f32 { return cos_sin_of(x).x; }
fn slope(x: f32) -> f32 { return -cos_sin_of(x).y; }

// @kernel tanh
fn value(x: f32) -> f32 { return hyperbolic_tangent(x); }
fn slope(x: f32) -> f32 { return hyperbolic_tangent_slope(x); }

// @kernel sigmoid
fn value(x: f32) -> f32 { return sigmoid(x); }
fn slope(x: f32) -> f32 { return sigmoid(x) * sigmoid(-x); }

// @kernel silu
fn value(x: f32) -> f32 { return silu(x); }
fn slope(x: f32) -> f32 { return silu_slope(x); }

// @kernel leaky_relu
fn value(x: f32) -> f32 { return select(x * params.negative_slope, x, x > 0.0); }
fn slope(x: f32) -> f32 { return select(params.negative_slope, 1.0, x > 0.0 && !is_nan(x)); }

// @kernel elu
fn value(x: f32) -> f32 { return select(params.alpha * exp_minus_one(x), x, x > 0.0); }
fn slope(x: f32) -> f32 { return select(params.alpha * exp(x), 1.0, x > 0.0); }

// @kernel gelu
{% if approximate == "tanh" %}
fn value(x: f32) -> f32 { return gelu_tanh(x); }
fn slope(x: f32) -> f32 { return gelu_tanh_slope(x); }
{% else %}
fn value(x: f32) -> f32 { return x * normal_cdf(x); }
fn slope(x: f32) -> f32 { return normal_cdf(x) + x * exp(-0.5 * x * x) * 0.3989422804014327; }
{% endif %}

// @kernel mish
fn value(x: f32) -> f32 { return x * hyperbolic_tangent(soft_plus(x)); }
fn slope(x: f32) -> f32 { return hyperbolic_tangent(soft_plus(x)) + x * hyperbolic_tangent_slope(soft_plus(x)) * sigmoid(x); }

// @kernel logsigmoid
fn value(x: f32) -> f32 { return -soft_plus(-x); }
fn slope(x: f32) -> f32 { return sigmoid(-x); }

// @kernel hardtanh
fn value(x: f32) -> f32 { return clamp_keeping_nan(x, params.min_val, params.max_val); }
fn slope(x: f32) -> f32 { return f32(x > params.min_val && x < params.max_val); }

// @kernel hardsigmoid, hardswish
fn ramp(x: f32) -> f32 { return select(clamp_keeping_nan(x + 3.0, 0.0, 6.0) / 6.0, 1.0, x >= 3.0); }

// @kernel hardsigmoid
fn value(x: f32) -> f32 { return ramp(x); }
fn slope(x: f32) -> f32 { return f32(abs(x) < 3.0) / 6.0; }

// @kernel hardswish
fn value(x: f32) -> f32 { return x * ramp(x); }
fn slope(x: f32) -> f32 { return select(ramp(x), x / 3.0 + 0.5, abs(x) < 3.0); }

// @kernel selu
const SCALE = 1.0507009873554805;
const DEPTH = SCALE * 1.6732632423543772;
fn value(x: f32) -> f32 { return select(DEPTH * exp_minus_one(x), SCALE * x, x > 0.0); }
fn slope(x: f32) -> f32 { return select(DEPTH * exp(x), SCALE, x > 0.0); }

// @kernel softplus
fn value(x: f32) -> f32 { return select(soft_plus(params.beta * x) / params.beta, x, params.beta * x > params.threshold); }
fn slope(x: f32) -> f32 { return or_nan(x, select(sigmoid(params.beta * x), 1.0, params.beta * x > params.threshold)); }

// @kernel softcap
fn value(x: f32) -> f32 { return params.cap * hyperbolic_tangent(x / params.cap); }
fn slope(x: f32) -> f32 { return hyperbolic_tangent_slope(x / params.cap); }
