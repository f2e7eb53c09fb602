// Activations of one element, and their gradients.
{% include "common/math.wgsl" %}

// @kernel silu
fn apply() { result = silu(input); }

// @kernel silu_backward
fn apply() { result = grad * silu_slope(input); }
