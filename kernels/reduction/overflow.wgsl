// Checks running sums of int32 that were left to wrap. Up to the first that does not fit, a sum less its own term is
// the true sum before it, so that step shows the overflow.
{% include "common/integers.wgsl" %}

fn apply() { sums = checked_mul_add(terms, 1, sums - terms); }
