// Attention for software adapters: no barriers. An invocation owns one query, or in the last kernel one
// key, holds its features in registers, and walks the other side a token at a time with an online softmax.
{% from "attention/rows.wgsl" import reach, tensors with context %}
{{ tensors() }}
{% set Q, QV = (D + 3) // 4, (DV + 3) // 4 %}
{% set KEEP = "keep * " if DROPOUT else "" %}

{% macro row(name, tensor, token, quads) %}
    let {{ name }} = array({% for f in range(quads) %}{{ tensor }}_four(head, {{ token }}, {{ 4 * f }}u), {% endfor %});
{% endmacro %}
{% macro dot(a, b, quads) %}dot({% for f in range(quads) %}{{ a }}[{{ f }}] * {{ b }}[{{ f }}] + {% endfor %}vec4(), vec4(1.0)){% endmacro %}

{# `slope` is the score's gradient, and BEND takes it back through the cap. #}
{% set BEND = "bend * " if SOFTCAP else "" %}
{% macro weight_and_slope() %}
  {% if DROPOUT %}
        let keep = kept(head, i, j);
  {% endif %}
  {% if SOFTCAP %}
        let bend = capped_slope({{ dot("q", "k", Q) }} * params.scale);
  {% endif %}
        let weight = exp(score_of(head, i, j, {{ dot("q", "k", Q) }}) - summary.x) * summary.y;
        let slope = weight * ({{ KEEP }}{{ dot("g", "v", QV) }} - summary.z);
{% endmacro %}

// @kernel attention_serial
fn run(group: u32, lane: u32) {
    let index = group * WORKGROUP + lane;
    if (index >= params.all_heads * params.queries) { return; }
    let head = head_of(index / params.queries);
    let i = index % params.queries;
{{ row("q", "query", "i", Q) }}
    var sums: array<vec4<f32>, {{ QV }}>;
{% if sinks %}
    let sink = load_sinks(head.index % params.heads);
{% endif %}
    var peak = {{ "max(sink, LOWEST)" if sinks else "LOWEST" }};
    var mass = {{ "exp(sink - peak)" if sinks else "0.0" }};
    let span = {{ reach("keys", "i", "i") }};
    for (var j = span.x; j < span.y; j++) {
    {{ row("k", "key", "j", Q) }}
        let score = score_of(head, i, j, {{ dot("q", "k", Q) }});
        let higher = max(peak, score);
        let fade = exp(peak - higher);
        let weight = exp(score - higher);
        peak = higher;
        mass = mass * fade + weight;
{% if DROPOUT %}
        let keep = kept(head, i, j);
{% endif %}
{% for f in range(QV) %}
        sums[{{ f }}] = sums[{{ f }}] * fade + {{ KEEP }}weight * value_four(head, j, {{ 4 * f }}u);
{% endfor %}
    }
    put_statistics(head, i, peak, mass);
{% for f in range(QV) %}
    put_result(head, i, {{ 4 * f }}u, sums[{{ f }}] * normaliser(mass));
{% endfor %}
}

// @kernel attention_serial_grad_query
fn run(group: u32, lane: u32) {
    let index = group * WORKGROUP + lane;
    if (index >= params.all_heads * params.queries) { return; }
    let head = head_of(index / params.queries);
    let i = index % params.queries;
{{ row("q", "query", "i", Q) }}
{{ row("g", "grad", "i", QV) }}
    let summary = summary_of(head, i);
    var sums: array<vec4<f32>, {{ Q }}>;
    let span = {{ "vec2(0u, params.keys)" if grad_mask else reach("keys", "i", "i") }};
    for (var j = span.x; j < span.y; j++) {
    {{ row("k", "key", "j", Q) }}
    {{ row("v", "value", "j", QV) }}
{{ weight_and_slope() }}
        put_grad_mask(head, i, j, slope);
{% for f in range(Q) %}
        sums[{{ f }}] += {{ BEND }}slope * k[{{ f }}];
{% endfor %}
    }
{% for f in range(Q) %}
    put_grad_query(head, i, {{ 4 * f }}u, sums[{{ f }}] * params.scale);
{% endfor %}
}

// @kernel attention_serial_grad_key
fn run(group: u32, lane: u32) {
    let index = group * WORKGROUP + lane;
    if (index >= params.all_heads * params.keys) { return; }
    let head = head_of(index / params.keys);
    let j = index % params.keys;
{{ row("k", "key", "j", Q) }}
{{ row("v", "value", "j", QV) }}
    var key_sums: array<vec4<f32>, {{ Q }}>;
    var value_sums: array<vec4<f32>, {{ QV }}>;
    let span = {{ reach("queries", "j", "j") }};
    for (var i = span.x; i < span.y; i++) {
    {{ row("q", "query", "i", Q) }}
    {{ row("g", "grad", "i", QV) }}
        let summary = summary_of(head, i);
{{ weight_and_slope() }}
{% for f in range(Q) %}
        key_sums[{{ f }}] += {{ BEND }}slope * q[{{ f }}];
{% endfor %}
{% for f in range(QV) %}
        value_sums[{{ f }}] += {{ KEEP }}weight * g[{{ f }}];
{% endfor %}
    }
{% for f in range(Q) %}
    put_grad_key(head, j, {{ 4 * f }}u, key_sums[{{ f }}] * params.scale);
{% endfor %}
{% for f in range(QV) %}
    put_grad_value(head, j, {{ 4 * f }}u, value_sums[{{ f }}]);
{% endfor %}
}
