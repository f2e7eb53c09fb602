// Checks results in int32 that were left to wrap.
{% include "common/integers.wgsl" %}

// @kernel check_running_sums
// Up to the first that does not fit, a sum less its own term is the true sum before it, so that step shows the overflow.
fn apply() { sums = checked_mul_add(terms, 1, sums - terms); }

// @kernel check_products
// An estimate is NaN where an infinite part met a zero, and then the product is that zero.
{% include "common/math.wgsl" %}
fn apply() { products = checked(products, select(estimates, 0.0, is_nan(estimates))); }
