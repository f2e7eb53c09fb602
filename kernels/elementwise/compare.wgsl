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
