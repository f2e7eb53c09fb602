// Turns standard draws into those of a distribution with parameters for each element.
{% include "common/math.wgsl" %}

// @kernel bernoulli
fn apply() {
    let p = f32(chance);
    if (is_nan(p) || p < 0.0 || p > 1.0) { report_invalid(); }
    result = {{ result.scalar }}(draws < p);
}

// @kernel normal
fn apply() {
    let scale = {{ "f32(spread)" if spread else "1.0" }};
    if (is_nan(scale) || scale < 0.0) { report_invalid(); }
    result = f32(mean) + scale * draws;
}
