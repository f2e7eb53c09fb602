// Comparisons. Compilers may assume that there are no NaNs, so those are tested on the bits.
{% include "common/math.wgsl" %}
fn ordered() -> bool { return !is_nan(f32(input)) && !is_nan(f32(other)); }

// @kernel eq
fn apply() { result = i32(ordered() && T(input) == T(other)); }

// @kernel ne
fn apply() { result = i32(!ordered() || T(input) != T(other)); }

// @kernel lt
fn apply() { result = i32(ordered() && T(input) < T(other)); }

// @kernel le
fn apply() { result = i32(ordered() && T(input) <= T(other)); }

// @kernel logical_and, logical_or
fn holds(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) != 0u; }

// @kernel logical_and
fn apply() { result = i32(holds(f32(input)) && holds(f32(other))); }

// @kernel logical_or
fn apply() { result = i32(holds(f32(input)) || holds(f32(other))); }
