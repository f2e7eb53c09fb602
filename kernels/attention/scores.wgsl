{# The options that every kind of attention kernel shares, with common/math.wgsl. #}
{% if SOFTCAP %}
{% include "elementwise/functions.wgsl" %}

fn capped(score: f32) -> f32 { return f32({{ SOFTCAP }}) * hyperbolic_tangent(score / f32({{ SOFTCAP }})); }
fn capped_slope(score: f32) -> f32 { return hyperbolic_tangent_slope(score / f32({{ SOFTCAP }})); }
  {% for name in ("capped", "capped_slope") %}
fn {{ name }}_four(x: vec4<f32>) -> vec4<f32> { return vec4({{ name }}(x.x), {{ name }}(x.y), {{ name }}(x.z), {{ name }}(x.w)); }
  {% endfor %}
{% else %}
{% include "common/math.wgsl" %}
{% endif %}
{% if spans is defined and spans %}

// The first token of a token's example, and the one after its last. `index` counts the heads of all rows.
fn span_place(index: u32, token: u32) -> u32 { return 2u * (index / params.heads * params.queries + min(token, params.queries - 1u)); }
fn example_start(index: u32, token: u32) -> u32 { return u32(load_spans(span_place(index, token))); }
fn example_end(index: u32, token: u32) -> u32 { return u32(load_spans(span_place(index, token) + 1u)); }
{% endif %}
