// Arithmetic on one element. T is f32 if any operand is a float, else i32.

// @kernel add
fn apply() { result = T(input) + {{ "params.alpha" if result.scalar == "f32" else "params.whole_alpha" }} * T(other); }

// @kernel add_
fn apply() { input += {{ "params.alpha" if input.scalar == "f32" else "params.whole_alpha" }} * T(other); }

// @kernel mul
fn apply() { result = T(input) * T(other); }

// @kernel mul_
fn apply() { input *= T(other); }

// @kernel div
fn apply() { result = T(input) / T(other); }

// @kernel div_
fn apply() { input /= T(other); }

// @kernel neg
fn apply() { result = -input; }

// @kernel copy
{% if result.dtype == "bool" and input.scalar == "f32" %}
fn apply() { result = i32((bitcast<u32>(input) << 1u) != 0u); }  // NaN is true
{% else %}
fn apply() { result = {{ result.scalar }}(input); }
{% endif %}
