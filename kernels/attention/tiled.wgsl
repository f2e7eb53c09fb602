// Attention for GPUs, which never holds more than a tile of scores. The forward pass keeps an online
// softmax; the gradients compute the weights again from its statistics. The queries' gradient and the
// keys' each have a kernel, so that every sum has one owner and no atomics are needed.
// Tiles that the causal mask or the window hides are skipped, and the longest workgroups start first.
// Small tiles win: on NVIDIA, workgroup memory decides how many workgroups a core runs at once.
{% from "attention/rows.wgsl" import tensors with context %}
{% import "attention/tiles.wgsl" as tiles with context %}
{{ tensors() }}
{{ tiles.frame() }}

fn scores_of(head: Head, i: vec4<u32>, j: vec4<u32>, products: vec4<f32>) -> vec4<f32> {
    return vec4({% for r in range(4) %}score_of(head, i[{{ r }}], j[{{ r }}], products[{{ r }}]), {% endfor %});
}

// Whether all of these queries see all of these keys, so that the tile needs no masking.
fn in_full_view(first_query: u32, queries: u32, first_key: u32, keys: u32) -> bool {
    let inside = first_query + queries <= params.queries && first_key + keys <= params.keys;
{% if mask %}
    return false;
{% elif CAUSAL %}
    return inside && first_key + keys <= first_query + 1u && first_query + queries <= first_key + params.window;
{% else %}
    return inside;
{% endif %}
}

{# Turns the tile `s` from dot products into scores. #}
{% macro mask_scores(own_is_query) %}
        if (in_full_view({{ "own, OWN, other, OTHER" if own_is_query else "other, OTHER, own, OWN" }})) {
  {% call(quad, c, at) tiles.each_score() %}
            s{{ at }} *= params.scale;
  {% endcall %}
        } else {
  {% call(quad, c, at) tiles.each_score() %}
    {% set sides = [tiles.own_tokens(quad), "vec4(other + tx + %du)" % (c * TX)] %}
            s{{ at }} = scores_of(head, {{ (sides if own_is_query else sides | reverse) | join(", ") }}, s{{ at }});
  {% endcall %}
        }
{% endmacro %}

// @kernel attention_tiled
fn run(group: u32, invocation: u32) {
{{ tiles.coordinates() }}
    let head = head_of(group % params.all_heads);
    let own = (params.groups - 1u - group) / params.all_heads * OWN;
{{ tiles.declare_sums("sums", DV) }}
{% for quad in range(R // 4) %}
    var peak{{ quad }} = vec4<f32>(LOWEST);
    var mass{{ quad }} = vec4<f32>();  // of this invocation's keys only, until the end
{% endfor %}
    let span = keys_for(own, own + OWN - 1u);
    for (var other = span.x; other < span.y; other += OTHER) {
{{ tiles.dot_products("s", "query", "key", D) }}
{{ mask_scores(true) }}
{% for quad in range(R // 4) %}
        var higher{{ quad }} = peak{{ quad }};
  {% for c in range(C) %}
        higher{{ quad }} = max(higher{{ quad }}, s{{ quad }}_{{ c }});
  {% endfor %}
{% endfor %}
{{ tiles.across("higher", "max(%s, %s)") }}
{% for quad in range(R // 4) %}
        let fade{{ quad }} = exp(peak{{ quad }} - higher{{ quad }});
        peak{{ quad }} = higher{{ quad }};
        mass{{ quad }} *= fade{{ quad }};
{% endfor %}
{% for r in range(R) %}
  {% for e in range(tiles.blocks(DV) | int) %}
        sums{{ r }}_{{ e }} *= fade{{ r // 4 }}[{{ r % 4 }}];
  {% endfor %}
{% endfor %}
{% call(quad, c, at) tiles.each_score() %}
        s{{ at }} = exp(s{{ at }} - peak{{ quad }});
        mass{{ quad }} += s{{ at }};
{% endcall %}
{{ tiles.weighted_sums("sums", "s", "value", DV) }}
    }
{{ tiles.across("mass", "%s + %s") }}
{% for r in range(R) %}
    if (tx == 0u) { put_statistics(head, own + ty + {{ r * TY }}u, peak{{ r // 4 }}[{{ r % 4 }}], mass{{ r // 4 }}[{{ r % 4 }}]); }
{% endfor %}
{% call(r) tiles.put_sums("sums", "result", DV) %} * normaliser(mass{{ r // 4 }}[{{ r % 4 }}]){% endcall %}
}

// @kernel attention_tiled_grad_query
fn run(group: u32, invocation: u32) {
{{ tiles.coordinates() }}
    let head = head_of(group % params.all_heads);
    let own = (params.groups - 1u - group) / params.all_heads * OWN;
{{ tiles.declare_sums("sums", D) }}
{% for quad in range(R // 4) %}
    let summary{{ quad }} = transpose(mat4x3({% for r in range(4) %}summary_of(head, own + ty + {{ (4 * quad + r) * TY }}u), {% endfor %}));
{% endfor %}
    let span = {{ "vec2(0u, params.keys)" if grad_mask else "keys_for(own, own + OWN - 1u)" }};
    for (var other = span.x; other < span.y; other += OTHER) {
{{ tiles.dot_products("s", "query", "key", D) }}
{{ mask_scores(true) }}
{{ tiles.dot_products("slope", "grad", "value", DV) }}
{% call(quad, c, at) tiles.each_score() %}
        slope{{ at }} = exp(s{{ at }} - summary{{ quad }}[0]) * summary{{ quad }}[1] * (slope{{ at }} - summary{{ quad }}[2]);
  {% for r in range(4) if grad_mask %}
        put_grad_mask(head, own + ty + {{ (4 * quad + r) * TY }}u, other + tx + {{ c * TX }}u, slope{{ at }}[{{ r }}]);
  {% endfor %}
{% endcall %}
{{ tiles.weighted_sums("sums", "slope", "key", D) }}
    }
{% call(r) tiles.put_sums("sums", "grad_query", D) %} * params.scale{% endcall %}
}

// @kernel attention_tiled_grad_key
fn run(group: u32, invocation: u32) {
{{ tiles.coordinates() }}
    let head = head_of(group % params.all_heads);
    let own = group / params.all_heads * OWN;
{{ tiles.declare_sums("key_sums", D) }}
{{ tiles.declare_sums("value_sums", DV) }}
    let span = queries_for(own, own + OWN - 1u);
    for (var other = span.x; other < span.y; other += OTHER) {
{{ tiles.dot_products("s", "key", "query", D) }}
{{ mask_scores(false) }}
{% for c in range(C) %}
        let summary{{ c }} = summary_of(head, other + tx + {{ c * TX }}u);
{% endfor %}
{% call(quad, c, at) tiles.each_score() %}
        s{{ at }} = exp(s{{ at }} - summary{{ c }}.x) * summary{{ c }}.y;
{% endcall %}
{{ tiles.weighted_sums("value_sums", "s", "grad", DV) }}
{{ tiles.dot_products("slope", "value", "grad", DV) }}
{% call(quad, c, at) tiles.each_score() %}
        slope{{ at }} = s{{ at }} * (slope{{ at }} - summary{{ c }}.z);
{% endcall %}
{{ tiles.weighted_sums("key_sums", "slope", "query", D) }}
    }
{% call(r) tiles.put_sums("key_sums", "grad_key", D) %} * params.scale{% endcall %}
{% call(r) tiles.put_sums("value_sums", "grad_value", DV) %}{% endcall %}
}
