// C = A B for GPUs. A workgroup owns a BM x BN tile of one batch and one split of k, and an invocation owns
// TM x TN of it, in registers, as 4 x 4 blocks spread over the tile so that its loads from workgroup
// memory are 16 bytes wide and free of bank conflicts.
//
// k advances in slabs of BK through two buffers, with one barrier a slab: the next slab is fetched into
// registers before the arithmetic on this one, and stored after it.
{% from "matrix/operand.wgsl" import four %}
{% include "matrix/epilogue.wgsl" %}
{% set TY, TX, KQ = BM // TM, BN // TN, BK // 4 %}
{% set sides = [("a", BM, A_ALONG_K, "row"), ("b", BN, B_ALONG_K, "column")] %}
{{ four(a, "params.m", A_ALONG_K) }}
{{ four(b, "params.n", B_ALONG_K) }}
{% for x, size, along_k, _ in sides %}
  {% if along_k and STAGE == "scalar" %}
var<workgroup> {{ x }}_slab: array<array<array<array<f32, 4>, {{ size // 4 + 1 }}>, {{ BK }}>, 2>;
  {% elif along_k and STAGE == "dot" %}
var<workgroup> {{ x }}_slab: array<array<array<array<vec4<f32>, {{ size // 4 }}>, 4>, {{ KQ }}>, 2>;
  {% elif along_k and STAGE == "component" %}
var<workgroup> {{ x }}_slab: array<array<array<vec4<f32>, {{ size // 4 + 1 }}>, {{ BK }}>, 2>;
  {% else %}
var<workgroup> {{ x }}_slab: array<array<array<vec4<f32>, {{ size // 4 + (8 // KQ if along_k and size < 128 or along_k and BK < 16 else 0) }}>, {{ BK }}>, 2>;
  {% endif %}
{% endfor %}

{% macro pieces(x, size, along_k) %}
  {% set block = along_k and STAGE == "block" %}
  {% set count = size * BK // (16 if block else 4) %}
  {% for i in range((count + THREADS - 1) // THREADS) %}
    { let piece = {{ "(THREADS_LAST - lane)" if x == "b" and block and count < THREADS else "lane" }} + {{ i * THREADS }}u;
    {{ "if (piece < %du) " % count if (i + 1) * THREADS > count else "" }}{
{{ caller(i, block) }}    } }
  {% endfor %}
{% endmacro %}
const THREADS_LAST = {{ THREADS - 1 }}u;

{% macro fetch(k) %}
{% for x, size, along_k, origin in sides %}
  {% call(i, block) pieces(x, size, along_k) %}
    {% if block %}
      {% for r in range(4) %}
        {{ x }}_next{{ i }}_{{ r }} = {{ x }}_four({{ x }}_start, {{ origin }} + piece / {{ KQ }}u * 4u + {{ r }}u, {{ k }} + piece % {{ KQ }}u * 4u, end);
      {% endfor %}
    {% elif along_k and STAGE == "dot" %}
        {{ x }}_next{{ i }}_0 = {{ x }}_four({{ x }}_start, {{ origin }} + piece / {{ KQ }}u % {{ size // 4 }}u * 4u + piece / {{ KQ * size // 4 }}u, {{ k }} + piece % {{ KQ }}u * 4u, end);
    {% elif along_k %}
        {{ x }}_next{{ i }}_0 = {{ x }}_four({{ x }}_start, {{ origin }} + piece / {{ KQ }}u, {{ k }} + piece % {{ KQ }}u * 4u, end);
    {% else %}
        {{ x }}_next{{ i }}_0 = {{ x }}_four({{ x }}_start, {{ origin }} + piece % {{ size // 4 }}u * 4u, {{ k }} + piece / {{ size // 4 }}u, end);
    {% endif %}
  {% endcall %}
{% endfor %}
{% endmacro %}

{% macro stash(buffer) %}
{% for x, size, along_k, _ in sides %}
  {% call(i, block) pieces(x, size, along_k) %}
    {% if block %}
      {% for c in range(4) %}
        {{ x }}_slab[{{ buffer }}][{{ c * KQ }}u + piece % {{ KQ }}u][piece / {{ KQ }}u] = vec4({% for r in range(4) %}{{ x }}_next{{ i }}_{{ r }}[{{ c }}], {% endfor %});
      {% endfor %}
    {% elif along_k and STAGE == "dot" %}
        {{ x }}_slab[{{ buffer }}][piece % {{ KQ }}u][piece / {{ KQ * size // 4 }}u][piece / {{ KQ }}u % {{ size // 4 }}u] = {{ x }}_next{{ i }}_0;
    {% elif along_k %}
      {% for c in range(4) %}
        {{ x }}_slab[{{ buffer }}][piece % {{ KQ }}u * 4u + {{ c }}u][piece / {{ KQ * 4 }}u][piece / {{ KQ }}u % 4u] = {{ x }}_next{{ i }}_0[{{ c }}];
      {% endfor %}
    {% else %}
        {{ x }}_slab[{{ buffer }}][piece / {{ size // 4 }}u][piece % {{ size // 4 }}u] = {{ x }}_next{{ i }}_0;
    {% endif %}
  {% endcall %}
{% endfor %}
{% endmacro %}

{% macro fragment(x, along_k, k, at) -%}
  {% if along_k and STAGE == "scalar" -%}
vec4({% for c in range(4) %}{{ x }}_slab[buffer][{{ k }}][{{ at }}][{{ c }}], {% endfor %})
  {%- elif along_k and STAGE == "dot" -%}
vec4({% for c in range(4) %}{{ x }}_{{ k // 4 }}_{{ at }}_{{ c }}[{{ k % 4 }}], {% endfor %})
  {%- else -%}
{{ x }}_slab[buffer][{{ k % 4 * KQ + k // 4 if along_k and STAGE == "block" else k }}][{{ at }}]
  {%- endif %}
{%- endmacro %}

fn run(group: u32, invocation: u32) {
    let lane = min(invocation, THREADS_LAST);
    // Tiles run in bands of eight rows, so that those in flight together share their operands in the cache.
    let rows = (params.m + {{ BM - 1 }}u) / {{ BM }}u;
    let columns = (params.n + {{ BN - 1 }}u) / {{ BN }}u;
    let slice = group / (rows * columns);
    let tile = group % (rows * columns);
    let band = tile / (8u * columns) * 8u;
    let height = min(8u, rows - band);
    let row = (band + (tile - band * columns) % height) * {{ BM }}u;
    let column = (tile - band * columns) / height * {{ BN }}u;
    let a_start = slice % params.batches * params.a_batch;
    let b_start = slice % params.batches * params.b_batch;
    let begin = slice / params.batches * params.chunk;
    let end = min(begin + params.chunk, params.k);
    // Each 32 invocations cover 4 x 8 blocks.
    let tx = lane / 32u % {{ TX // 8 }}u * 8u + lane % 8u;
    let ty = lane / {{ 4 * TX }}u * 4u + lane / 8u % 4u;
{% for i in range(TM // 4) %}
    let y{{ i }} = ty + {{ i * TY }}u;
{% endfor %}
{% for j in range(TN // 4) %}
    let x{{ j }} = tx + {{ j * TX }}u;
  {% for i in range(TM) %}
    var sum{{ i }}_{{ j }} = vec4<f32>();
  {% endfor %}
{% endfor %}
{% for x, size, along_k, _ in sides %}
  {% set block = along_k and STAGE == "block" %}
  {% for i in range((size * BK // (16 if block else 4) + THREADS - 1) // THREADS) %}
    {% for r in range(4 if block else 1) %}
    var {{ x }}_next{{ i }}_{{ r }}: vec4<f32>;
    {% endfor %}
  {% endfor %}
{% endfor %}
{{ fetch("begin") }}
{{ stash("0") }}
    workgroupBarrier();
{% macro step(offset) %}
{{ fetch("k + %du" % (BK + offset)) }}
{% for k in range(BK) %}
  {% if STAGE == "dot" and k % 4 == 0 %}
    {% for x, along_k, count, letter in (("a", A_ALONG_K, TM // 4, "y"), ("b", B_ALONG_K, TN // 4, "x")) if along_k %}
      {% for i in range(count) %}{% for c in range(4) %}
        let {{ x }}_{{ k // 4 }}_{{ letter }}{{ i }}_{{ c }} = {{ x }}_slab[buffer][{{ k // 4 }}][{{ c }}][{{ letter }}{{ i }}];
      {% endfor %}{% endfor %}
    {% endfor %}
  {% endif %}
  {% for i in range(TM // 4) %}
        let a{{ k }}_{{ i }} = {{ fragment("a", A_ALONG_K, k, "y" ~ i) }};
  {% endfor %}
  {% for j in range(TN // 4) %}
        let b{{ k }}_{{ j }} = {{ fragment("b", B_ALONG_K, k, "x" ~ j) }};
  {% endfor %}
  {% for i in range(TM) %}
    {% for j in range(TN // 4) %}
        sum{{ i }}_{{ j }} = fma(vec4(a{{ k }}_{{ i // 4 }}[{{ i % 4 }}]), b{{ k }}_{{ j }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
{% endfor %}
{{ stash("1u - buffer") }}
        workgroupBarrier();
{% endmacro %}
{% if TWICE %}
    for (var k = begin; k < end; k += {{ 2 * BK }}u) {
        { const buffer = 0u;
{{ step(0) }} }
        { const buffer = 1u;
{{ step(BK) }} }
    }
{% else %}
    var buffer = 0u;
    for (var k = begin; k < end; k += {{ BK }}u) {
{{ step(0) }}
        buffer = 1u - buffer;
    }
{% endif %}
{% for i in range(TM) %}
  {% for j in range(TN // 4) %}
    finish_four(slice, row + 4u * y{{ i // 4 }} + {{ i % 4 }}u, column + 4u * x{{ j }}, sum{{ i }}_{{ j }});
  {% endfor %}
{% endfor %}
}
