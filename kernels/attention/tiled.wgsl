// Attention for GPUs, which never holds more than a tile of scores. The forward pass keeps an online
// softmax; the gradients compute the weights again from its statistics. The queries' gradient and the
// keys' each have a kernel, so that every sum has one owner and no atomics are needed.
// Tiles that the causal mask, the window or the edge of an example hides are skipped, and the longest workgroups start first.
// Small tiles win: on NVIDIA, workgroup memory decides how many workgroups a core runs at once.
{% from "attention/rows.wgsl" import reach, tensors with context %}
{% import "attention/tiles.wgsl" as tiles with context %}
{{ tensors() }}
{{ tiles.frame() }}

fn scores_of(head: Head, i: vec4<u32>, j: vec4<u32>, products: vec4<f32>) -> vec4<f32> {
    return vec4({% for r in range(4) %}score_of(head, i[{{ r }}], j[{{ r }}], products[{{ r }}]), {% endfor %});
}

// Whether all of these queries see all of these keys, so that the tile needs no masking.
fn in_full_view({{ "head: Head, " if spans else "" }}first_query: u32, queries: u32, first_key: u32, keys: u32) -> bool {
    let inside = first_query + queries <= params.queries && first_key + keys <= params.keys;
{% if mask %}
    return false;
{% elif CAUSAL %}
    return inside && first_key + keys <= first_query + 1u && first_query + queries <= first_key + params.window{{ " && first_key >= example_start(head.index, first_query + queries - 1u)" if spans else "" }};
{% else %}
    return inside;
{% endif %}
}

{% if DROPOUT %}
fn kept_four(head: Head, i: vec4<u32>, j: vec4<u32>) -> vec4<f32> {
    return vec4({% for r in range(4) %}kept(head, i[{{ r }}], j[{{ r }}]), {% endfor %});
}
{% endif %}

{# The queries and the keys of a vector of scores. #}
{% macro pairs(own_is_query, quad, c) %}
  {% set sides = [tiles.own_tokens(quad), "vec4(other + tx + %du)" % (c * TX)] %}
{{ (sides if own_is_query else sides | reverse) | join(", ") }}
{%- endmacro %}

{# Turns the tile `s` from dot products into scores. `bend` is the cap's slope, and `keep` dropout's factor. #}
{% macro mask_scores(own_is_query) %}
  {% call(quad, c, at) tiles.each_score() %}
    {% if SOFTCAP and result is not defined %}
        let bend{{ at }} = capped_slope_four(s{{ at }} * params.scale);
    {% endif %}
    {% if DROPOUT %}
        let keep{{ at }} = kept_four(head, {{ pairs(own_is_query, quad, c) }});
    {% endif %}
  {% endcall %}
        if (in_full_view({{ "head, " if spans else "" }}{{ "own, OWN, other, OTHER" if own_is_query else "other, OTHER, own, OWN" }})) {
  {% call(quad, c, at) tiles.each_score() %}
            {{ "s%s = capped_four(s%s * params.scale);" % (at, at) if SOFTCAP else "s%s *= params.scale;" % at }}
  {% endcall %}
        } else {
  {% call(quad, c, at) tiles.each_score() %}
            s{{ at }} = scores_of(head, {{ pairs(own_is_query, quad, c) }}, s{{ at }});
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
{% if sinks %}
    let sink = load_sinks(head.index % params.heads);
  {% for quad in range(R // 4) %}
    peak{{ quad }} = vec4(max(sink, LOWEST));
    if (tx == 0u) { mass{{ quad }} = exp(sink - peak{{ quad }}); }
  {% endfor %}
{% endif %}
    let span = {{ reach("keys", "own", "own + OWN - 1u") }};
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
  {% if DROPOUT %}
        s{{ at }} *= keep{{ at }};
  {% endif %}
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
    let span = {{ "vec2(0u, params.keys)" if grad_mask else reach("keys", "own", "own + OWN - 1u") }};
    for (var other = span.x; other < span.y; other += OTHER) {
{{ tiles.dot_products("s", "query", "key", D) }}
{{ mask_scores(true) }}
{{ tiles.dot_products("slope", "grad", "value", DV) }}
{% call(quad, c, at) tiles.each_score() %}
  {% if DROPOUT %}
        slope{{ at }} *= keep{{ at }};
  {% endif %}
        slope{{ at }} = exp(s{{ at }} - summary{{ quad }}[0]) * summary{{ quad }}[1] * (slope{{ at }} - summary{{ quad }}[2]);
  {% for r in range(4) if grad_mask %}
        put_grad_mask(head, own + ty + {{ (4 * quad + r) * TY }}u, other + tx + {{ c * TX }}u, slope{{ at }}[{{ r }}]);
  {% endfor %}
  {% if SOFTCAP %}
        slope{{ at }} *= bend{{ at }};
  {% endif %}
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
    let span = {{ reach("queries", "own", "own + OWN - 1u") }};
    for (var other = span.x; other < span.y; other += OTHER) {
{{ tiles.dot_products("s", "key", "query", D) }}
{{ mask_scores(false) }}
{% for c in range(C) %}
        let summary{{ c }} = summary_of(head, other + tx + {{ c * TX }}u);
{% endfor %}
{% call(quad, c, at) tiles.each_score() %}
        s{{ at }} = exp(s{{ at }} - summary{{ c }}.x) * summary{{ c }}.y;
  {% if DROPOUT %}
        let dropped{{ at }} = s{{ at }} * keep{{ at }};
  {% endif %}
{% endcall %}
{{ tiles.weighted_sums("value_sums", "dropped" if DROPOUT else "s", "grad", DV) }}
{{ tiles.dot_products("slope", "value", "grad", DV) }}
{% call(quad, c, at) tiles.each_score() %}
  {% if DROPOUT %}
        slope{{ at }} *= keep{{ at }};
  {% endif %}
        slope{{ at }} = s{{ at }} * (slope{{ at }} - summary{{ c }}.z);
  {% if SOFTCAP %}
        slope{{ at }} *= bend{{ at }};
  {% endif %}
{% endcall %}
{{ tiles.weighted_sums("key_sums", "slope", "query", D) }}
    }
{% call(r) tiles.put_sums("key_sums", "grad_key", D) %} * params.scale{% endcall %}
{% call(r) tiles.put_sums("value_sums", "grad_value", DV) %}{% endcall %}
}
