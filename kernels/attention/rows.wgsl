{# NAME_four(head, token, feature) reads four features, with zeros past the tensor's edge, and
   put_NAME(head, token, feature, four) writes those inside it. `side` is "query" or "key". #}

{% macro inside(side, width, i) -%}
token < params.{{ "queries" if side == "query" else "keys" }} && feature + {{ i }}u < {{ width }}u
{%- endmacro %}

{% macro dense_place(side, width) %}(head.{{ side }}_row + token * params.heads) * {{ width }}u + feature{% endmacro %}

{% macro reader(x, side, width, dense=false) %}
fn {{ x.name }}_four(head: Head, token: u32, feature: u32) -> vec4<f32> {
    let at = {{ dense_place(side, width) if dense else "head.%s + token * params.%s_token + feature" % (x.name, x.name) }};
    var four = vec4<f32>();
  {% for i in range(4 // x.vector) %}
    if ({{ inside(side, width, i) }}) { four{{ "" if x.vector == 4 else "[%d]" % i }} = load_{{ x.name }}(at + {{ i }}u); }
  {% endfor %}
    return four;
}
{% endmacro %}

{% macro writer(x, side, width) %}
fn put_{{ x.name }}(head: Head, token: u32, feature: u32, four: vec4<f32>) {
    let at = {{ dense_place(side, width) }};
  {% for i in range(4 // x.vector) %}
    if ({{ inside(side, width, i) }}) { store_{{ x.name }}(at + {{ i }}u, four{{ "" if x.vector == 4 else "[%d]" % i }}); }
  {% endfor %}
}
{% endmacro %}

{# The keys or queries, as [begin, end), that the other side's tokens from `first` up to `last` have to do with. #}
{% macro reach(side, first, last) -%}
{{ "example_%s_for(head, " % side if spans else "%s_for(" % side }}{{ first }}, {{ last }})
{%- endmacro %}

{# The readers and writers of whichever tensors the kernel has. Import it `with context`. #}
{% macro tensors() %}
{% include "attention/problem.wgsl" %}
{{ reader(query, "query", D) }}
{{ reader(key, "key", D) }}
{{ reader(value, "key", DV) }}
{% if result is defined %}
{{ writer(result, "query", DV) }}

fn put_statistics(head: Head, token: u32, peak: f32, mass: f32) {
    if (token < params.queries) {
        let row = head.query_row + token * params.heads;
        store_statistics(2u * row, peak);
        store_statistics(2u * row + 1u, normaliser(mass));
    }
}
{% else %}
{{ reader(grad, "query", DV, dense=true) }}

// A query's peak score, its normaliser, and the dot product of its output with that output's gradient.
fn summary_of(head: Head, token: u32) -> vec3<f32> {
    return load_summaries(4u * (head.query_row + min(token, params.queries - 1u) * params.heads)).xyz;
}
  {% if grad_query is defined %}
{{ writer(grad_query, "query", D) }}

fn put_grad_mask(head: Head, i: u32, j: u32, slope: f32) {
    {% if grad_mask %}
    if (i < params.queries && j < params.keys) { store_grad_mask((head.index * params.queries + i) * params.keys + j, slope); }
    {% endif %}
}
  {% else %}
{{ writer(grad_key, "key", D) }}
{{ writer(grad_value, "key", DV) }}
  {% endif %}
{% endif %}
{% endmacro %}
