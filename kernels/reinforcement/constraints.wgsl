// Checks a distribution's argument as it copies it. Each constraint has a kernel, since a kernel has one message.
{% include "common/math.wgsl" %}

fn apply() {
    if (is_nan(input) || !allowed(input)) { report_invalid(); }
    result = input;
}

// @kernel check_real, check_logits
fn allowed(x: f32) -> bool { return true; }

// @kernel check_scale
fn allowed(x: f32) -> bool { return x > 0.0; }

// @kernel check_probs
fn allowed(x: f32) -> bool { return x >= 0.0; }

// @kernel check_category
fn allowed(x: f32) -> bool { return x == floor(x); }
