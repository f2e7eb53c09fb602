// Arithmetic on one element. T is f32 if any operand is a float, else i32.
{% from "elementwise/operands.wgsl" import operand, rounded %}
{% set CHECKED = (result if result is defined else input).dtype == "int32" %}

// @kernel add
{% if CHECKED %}
{% include "common/integers.wgsl" %}
fn apply() { result = checked_mul_add(params.whole_alpha, other, input); }
{% else %}
{% set alpha = rounded("params.alpha", result.dtype) if result.scalar == "f32" else "params.whole_alpha" %}
fn apply() { result = {{ operand(input, result.dtype) }} + {{ alpha }} * {{ operand(other, result.dtype) }}; }
{% endif %}

// @kernel add_
{% if CHECKED %}
{% include "common/integers.wgsl" %}
fn apply() { input = checked_mul_add(params.whole_alpha, other, input); }
{% else %}
{% set alpha = rounded("params.alpha", COMMON.name) if input.scalar == "f32" else "params.whole_alpha" %}
fn apply() { input += {{ alpha }} * {{ operand(other, COMMON.name) }}; }
{% endif %}

// @kernel mul
{# As in PyTorch, a factor or a divisor is not rounded to 16 bits. #}
{% if CHECKED %}
{% include "common/integers.wgsl" %}
fn apply() { result = checked_mul_add(input, other, 0); }
{% else %}
fn apply() { result = T(input) * T(other); }
{% endif %}

// @kernel mul_
{% if CHECKED %}
{% include "common/integers.wgsl" %}
fn apply() { input = checked_mul_add(input, other, 0); }
{% else %}
fn apply() { input *= T(other); }
{% endif %}

// @kernel div
fn apply() { result = T(input) / T(other); }

// @kernel div_
fn apply() { input /= T(other); }

// @kernel neg
{% if CHECKED %}
{% include "common/integers.wgsl" %}
fn apply() { result = checked_mul_add(input, -1, 0); }
{% else %}
fn apply() { result = -input; }
{% endif %}

// @kernel bitwise
// `both` is 1 to keep the bits that both operands have, and `one` to keep those that only one has.
fn apply() { result = ((input & other) * params.both) | ((input ^ other) * params.one); }

// @kernel copy
{% if result.dtype == "bool" and input.scalar == "f32" %}
fn apply() { result = i32((bitcast<u32>(input) << 1u) != 0u); }  // NaN is true
{% elif CHECKED and input.scalar == "f32" %}
{% include "common/integers.wgsl" %}
fn apply() { result = checked_i32(input); }
{% else %}
fn apply() { result = {{ result.scalar }}(input); }
{% endif %}
