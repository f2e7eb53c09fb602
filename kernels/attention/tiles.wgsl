{# The two tile products that tiled attention is made of. Import it `with context`.

   A workgroup of TY x TX invocations owns OWN tokens and streams the other side past them, OTHER at a
   time. An invocation owns R own tokens (ty, ty + TY, ...) against C others (tx, tx + TX, ...). A tile
   of scores is the vectors NAME{quad}_{c}, each over four own tokens. Sums over the other side are
   NAME{r}_{e}, each over four features.

   Features pass through workgroup memory DC at a time, so its size does not grow with the head's, and
   both products use the same memory in turn; the second takes the other side STREAM vectors at a time. Each piece
   is fetched into registers while the one before it is used. Odd pitches keep accesses free of bank conflicts. #}
{% set OWN, OTHER = R * TY, C * TX %}
{% set PITCH = DC // 4 + 1 %}
{% set WEIGHT_PITCH = OWN // 4 + 1 %}
{% set WEIGHTS = OTHER * WEIGHT_PITCH %}

{% macro blocks(width) %}{{ (width + 4 * TX - 1) // (4 * TX) }}{% endmacro %}

{% macro frame() %}
const OWN = {{ OWN }}u;
const OTHER = {{ OTHER }}u;
var<workgroup> tile: array<vec4<f32>, {{ [(OWN + OTHER) * PITCH, WEIGHTS + STREAM] | max }}>;
{% endmacro %}

{% macro coordinates() %}
    let lane = invocation & {{ THREADS - 1 }}u;
    let tx = lane / 2u % {{ TX }}u;
    let ty = lane / {{ 2 * TX }}u * 2u + lane % 2u;
{% endmacro %}

{# The own tokens of a quad, as a vec4<u32>. #}
{% macro own_tokens(quad) %}(own + ty + vec4(0u, 1u, 2u, 3u) * {{ TY }}u + {{ 4 * quad * TY }}u){% endmacro %}

{% macro each_score() %}
{% for quad in range(R // 4) %}
  {% for c in range(C) %}
{{ caller(quad, c, quad ~ "_" ~ c) }}
  {%- endfor %}
{% endfor %}
{% endmacro %}

{% macro declare_sums(name, width) %}
{% for r in range(R) %}
  {% for e in range(blocks(width) | int) %}
    var {{ name }}{{ r }}_{{ e }} = vec4<f32>();
  {% endfor %}
{% endfor %}
{% endmacro %}

{% macro put_sums(name, tensor, width) %}
{% for r in range(R) %}
  {% for e in range(blocks(width) | int) %}
    put_{{ tensor }}(head, own + ty + {{ r * TY }}u, 4u * (tx + {{ e * TX }}u), {{ name }}{{ r }}_{{ e }}{{ caller(r) | trim }});
  {% endfor %}
{% endfor %}
{% endmacro %}

{# Declares the tile `name`: the dot products of own tokens of one tensor with other tokens of another. #}
{% macro dot_products(name, own_tensor, other_tensor, width) %}
{% set per_turn = THREADS // (DC // 4) %}
{% set sides = ((own_tensor, "own", OWN, 0), (other_tensor, "other", OTHER, OWN)) %}
{% call(quad, c, at) each_score() %}
        var {{ name }}{{ at }} = vec4<f32>();
{% endcall %}
{% macro fetch(feature) %}
  {% for tensor, side, count, _ in sides %}
    {% for first in range(0, count, per_turn) %}
            {{ side }}_next[{{ loop.index0 }}] = {{ tensor }}_four(head, {{ side }} + token + {{ first }}u, {{ feature }} + 4u * quad);
    {% endfor %}
  {% endfor %}
{% endmacro %}
        {
        let token = lane / {{ DC // 4 }}u;
        let quad = lane % {{ DC // 4 }}u;
{% for _, side, count, _ in sides %}
        var {{ side }}_next: array<vec4<f32>, {{ (count + per_turn - 1) // per_turn }}>;
{% endfor %}
{{ fetch("0u") }}
        for (var feature = 0u; feature < {{ width }}u; feature += {{ DC }}u) {
            workgroupBarrier();
{% for tensor, side, count, base in sides %}
  {% for first in range(0, count, per_turn) %}
            {{ "if (token < %du) " % count if count < per_turn else "" }}{ tile[token * {{ PITCH }}u + quad + {{ (base + first) * PITCH }}u] = {{ side }}_next[{{ loop.index0 }}]; }
  {% endfor %}
{% endfor %}
            workgroupBarrier();
{{ fetch("feature + %du" % DC) }}
{% for f in range(DC // 4) %}
  {% for r in range(R) %}
            let a{{ f }}_{{ r }} = tile[ty * {{ PITCH }}u + {{ r * TY * PITCH + f }}u];
  {% endfor %}
  {% for c in range(C) %}
            let b{{ f }}_{{ c }} = tile[tx * {{ PITCH }}u + {{ (OWN + c * TX) * PITCH + f }}u];
    {% for quad in range(R // 4) %}
      {% for part in "xyzw" %}
            {{ name }}{{ quad }}_{{ c }} = fma(vec4({% for r in range(4) %}a{{ f }}_{{ 4 * quad + r }}.{{ part }}, {% endfor %}), vec4(b{{ f }}_{{ c }}.{{ part }}), {{ name }}{{ quad }}_{{ c }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
{% endfor %}
        }
        }
{% endmacro %}

{# Adds to `sums` the other tokens of `tensor`, weighted by the tile `weights`. #}
{% macro weighted_sums(sums, weights, tensor, width) %}
{% set E = blocks(width) | int %}
{% set quads = E * TX %}
{% set tokens = (64, 32, 16, 8, 4, 2, 1) | select("le", [STREAM // quads, OTHER] | min) | first %}
{% set turns = (tokens * quads + THREADS - 1) // THREADS %}
{% macro fetch(first) %}
  {% for i in range(turns) %}
            next[{{ i }}] = {{ tensor }}_four(head, other + {{ first }} + (lane + {{ i * THREADS }}u) / {{ quads }}u, (lane + {{ i * THREADS }}u) % {{ quads }}u * 4u);
  {% endfor %}
{% endmacro %}
        {
        var next: array<vec4<f32>, {{ turns }}>;
{{ fetch("0u") }}
        workgroupBarrier();
{% call(quad, c, at) each_score() %}
        tile[tx * {{ WEIGHT_PITCH }}u + ty + {{ c * TX * WEIGHT_PITCH + quad * TY }}u] = {{ weights }}{{ at }};
{% endcall %}
        for (var first = 0u; first < OTHER; first += {{ tokens }}u) {
            if (first > 0u) { workgroupBarrier(); }
{% for i in range(turns) %}
            {{ "if (lane < %du) " % (tokens * quads - i * THREADS) if (i + 1) * THREADS > tokens * quads else "" }}{ tile[lane + {{ WEIGHTS + i * THREADS }}u] = next[{{ i }}]; }
{% endfor %}
            workgroupBarrier();
            if (first + {{ tokens }}u < OTHER) {
{{ fetch("first + %du" % tokens) }}            }
            let start = (first & {{ OTHER - tokens }}u) * {{ WEIGHT_PITCH }}u + ty;
{% for t in range(tokens) %}
  {% for quad in range(R // 4) %}
            let w{{ t }}_{{ quad }} = tile[start + {{ t * WEIGHT_PITCH + quad * TY }}u];
  {% endfor %}
  {% for e in range(E) %}
            let x{{ t }}_{{ e }} = tile[tx + {{ WEIGHTS + t * quads + e * TX }}u];
    {% for r in range(R) %}
            {{ sums }}{{ r }}_{{ e }} = fma(vec4(w{{ t }}_{{ r // 4 }}[{{ r % 4 }}]), x{{ t }}_{{ e }}, {{ sums }}{{ r }}_{{ e }});
    {% endfor %}
  {% endfor %}
{% endfor %}
        }
        }
{% endmacro %}

{# Joins the vectors NAME{quad} across the TX invocations that share their own tokens. #}
{% macro across(name, join) %}
        workgroupBarrier();
{% for quad in range(R // 4) %}
        tile[ty * {{ TX + 1 }}u + tx + {{ quad * TY * (TX + 1) }}u] = {{ name }}{{ quad }};
{% endfor %}
        workgroupBarrier();
{% for quad in range(R // 4) %}
  {% for x in range(TX) %}
    {% set part = "tile[ty * %du + %du]" % (TX + 1, quad * TY * (TX + 1) + x) %}
        {{ name }}{{ quad }} = {{ join % (name ~ quad, part) if x else part }};
  {% endfor %}
{% endfor %}
{% endmacro %}
