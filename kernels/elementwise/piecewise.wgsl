// Ops that choose among their operands, on floats or integers, and their gradients. They select and never
// multiply by zero, so an infinity on the side that is not taken does no harm. A NaN operand wins.
{% include "elementwise/functions.wgsl" %}
{% from "elementwise/operands.wgsl" import operand %}

fn nan_in(x: T) -> bool { return is_nan(f32(x)); }
fn below(a: T, b: T) -> bool { return a < b && !nan_in(a) && !nan_in(b); }
fn larger(a: T, b: T) -> T { return select(a, b, below(a, b) || nan_in(b)); }
fn smaller(a: T, b: T) -> T { return select(a, b, below(b, a) || nan_in(b)); }

// @kernel abs
{% if grad %}
fn apply() { result = grad * (f32(below(0.0, input)) - f32(below(input, 0.0))); }
{% elif result.dtype == "int32" %}
{% include "common/integers.wgsl" %}
fn apply() { result = checked_mul_add(input, select(1, -1, input < 0), 0); }
{% else %}
fn apply() { result = abs(input); }
{% endif %}

// @kernel relu
{% if grad %}
fn apply() { result = select(0.0, grad, below(0.0, input) || nan_in(input)); }
{% else %}
fn apply() { result = larger(input, T()); }
{% endif %}

// @kernel isnan
fn apply() { result = i32(is_nan(f32(input))); }

// @kernel isfinite
fn apply() { result = i32(is_finite(f32(input))); }

// @kernel isinf
fn apply() { result = i32(!is_finite(f32(input)) && !is_nan(f32(input))); }

// @kernel nan_to_num
{% if input.scalar == "f32" %}
fn apply() {
    let bound = select(params.highest, params.lowest, bitcast<i32>(input) < 0);
    result = select(select(bound, params.for_nan, is_nan(input)), input, is_finite(input));
}
{% else %}
fn apply() { result = input; }
{% endif %}

// @kernel maximum
fn apply() { result = larger(T(input), T(other)); }

// @kernel minimum
fn apply() { result = smaller(T(input), T(other)); }

// @kernel winner_backward
// The gradient goes to `input` unless it is below `other`. A tie shares it.
{% set x, y = operand(input, grad.dtype), operand(other, grad.dtype) %}
fn apply() {
    let tied = {{ x }} == {{ y }} && !nan_in({{ x }}) && !nan_in({{ y }});
    result = select(select(grad, 0.5 * grad, tied), 0.0, below({{ x }}, {{ y }}));
}

// @kernel choose
{% if result.dtype == "int32" and input.scalar == "f32" %}
{% include "common/integers.wgsl" %}
fn apply() { result = select(other, checked_i32(select(0.0, input, condition != 0)), condition != 0); }
{% else %}
fn apply() { result = select({{ result.scalar }}(other), {{ result.scalar }}(input), condition != 0); }
{% endif %}

// @kernel clamp
fn apply() {
    let raised = {{ "larger(T(input), T(low))" if low else "T(input)" }};
    result = {{ "smaller(raised, T(high))" if high else "raised" }};
}

// @kernel clamp_backward
fn apply() {
    let x = {{ operand(input, grad.dtype) }};
    let floor = {{ operand(low, grad.dtype) if low else "-infinity()" }};
    let ceiling = {{ operand(high, grad.dtype) if high else "infinity()" }};
{% if side == "input" %}
    result = select(grad, 0.0, below(x, floor) || below(ceiling, x) || nan_in(x) || nan_in(floor) || nan_in(ceiling));
{% elif side == "min" %}
    result = select(0.0, grad, below(x, floor) && below(floor, ceiling));
{% else %}
    result = select(0.0, grad, below(ceiling, x) || below(ceiling, floor));
{% endif %}
}
