// Comparisons. Compilers may assume that there are no NaNs, so those are tested on the bits.
{% include "common/math.wgsl" %}
fn ordered() -> bool { return !is_nan(f32(input)) && !is_nan(f32(other)); }
{% from "elementwise/operands.wgsl" import operand %}
{# A Python integer past int32 comes as a float. Doubled, it is past every int32 even once both are rounded. #}
{% macro compared(x) -%}
{{ "2.0 * " if PAST_INT32 and x.scalar == "f32" else "" }}{{ operand(x, COMMON.name) }}
{%- endmacro %}

// @kernel eq
fn apply() { result = i32(ordered() && {{ compared(input) }} == {{ compared(other) }}); }

// @kernel ne
fn apply() { result = i32(!ordered() || {{ compared(input) }} != {{ compared(other) }}); }

// @kernel lt
fn apply() { result = i32(ordered() && {{ compared(input) }} < {{ compared(other) }}); }

// @kernel le
fn apply() { result = i32(ordered() && {{ compared(input) }} <= {{ compared(other) }}); }

// @kernel logical_and, logical_or, logical_xor
fn holds(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) != 0u; }

// @kernel logical_and
fn apply() { result = i32(holds(f32(input)) && holds(f32(other))); }

// @kernel logical_or
fn apply() { result = i32(holds(f32(input)) || holds(f32(other))); }

// @kernel logical_xor
fn apply() { result = i32(holds(f32(input)) != holds(f32(other))); }
