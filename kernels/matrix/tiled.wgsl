// C = A B for GPUs. A workgroup owns a BM x BN tile of one batch and one split of k, and an invocation owns
// TM x TN of it, in registers, as 4 x 4 blocks spread over the tile so that its loads from workgroup
// memory are 16 bytes wide and free of bank conflicts.
//
// k advances in slabs of 8 through two buffers, with one barrier a slab: the next slab is fetched into
// registers before the arithmetic on this one, and stored after it. Deeper slabs are slower, because NVIDIA's
// Vulkan driver seems to share only 48 KiB of workgroup memory among all the workgroups of a core.
//
// A product too small to fill the GPU gives each tile several TEAMS of invocations. They share out k, each with
// slabs of its own, and add their sums at the end, which spares the second launch of split-K.
//
// The including kernel defines a_four, b_four and finish_four. With GROUPED, experts/tile.wgsl places the tiles.
{% set TY, TX = BM // TM, BN // TN %}
{% set TEAM = TY * TX %}
{# Two choices that measure 3 to 6% on an H200: the barrier comes before a slab's last step, except where
   the largest tile has no registers to spare; and the order of the multiply-adds follows the operands' layouts. #}
{% set EARLY_BARRIER = not ((A_ALONG_K or B_ALONG_K) and BM == BN == 128) %}
{# An operand is fetched four elements at a time: "along" k and transposed as it is stored; "across" four lines;
   or, when it runs along k but is not aligned, "gathered" from four lines, with neighbouring lanes along k. #}
{% set A_MODE = "across" if not A_ALONG_K else "along" if VA == 4 else "gathered" %}
{% set B_MODE = "across" if not B_ALONG_K else "along" if VB == 4 else "gathered" %}
{% set sides = [("a", BM, A_MODE, "row"), ("b", BN, B_MODE, "column")] %}

// Slabs that are stored a float at a time hold arrays, because two invocations may not write to parts of one
// vector. The padding is against bank conflicts.
{% for x, size, mode, _ in sides %}
var<workgroup> {{ x }}_slabs: array<array<array<array<{{ "array<f32, 4>" if mode == "along" else "vec4<f32>" }}, {{ size // 4 + (mode != "across") }}>, 8>, 2>, {{ TEAMS }}>;
{% endfor %}

{# Runs the caller for each four elements of a slab that this invocation moves, with their line and k in the slab. #}
{% macro each_piece() %}
{% for x, size, mode, origin in sides %}
  {% for first in range(0, 2 * size, TEAM) %}
        {{ "if (lane < %du) " % (2 * size - first) if first + TEAM > 2 * size else "" }}{
            let piece = lane + {{ first }}u;
    {% if mode == "along" %}
            let line = piece / 2u;
            let depth = piece % 2u * 4u;
    {% elif mode == "gathered" %}
            let line = piece / 8u * 4u;
            let depth = piece % 8u;
    {% else %}
            let line = piece % {{ size // 4 }}u * 4u;
            let depth = piece / {{ size // 4 }}u;
    {% endif %}
{{ caller(x, mode, origin, "%s_next[%d]" % (x, loop.index0)) }}        }
  {% endfor %}
{% endfor %}
{% endmacro %}

{% macro fetch(k) %}
  {% call(x, mode, origin, next) each_piece() %}
            {{ next }} = {{ x }}_four({{ x }}_start, {{ origin }} + line, {{ k }} + depth, end);
  {% endcall %}
{% endmacro %}

{% macro stash(buffer) %}
  {% call(x, mode, origin, next) each_piece() %}
    {% for i in range(4) if mode == "along" %}
            {{ x }}_slabs[team][{{ buffer }}][depth + {{ i }}u][line / 4u][line % 4u] = {{ next }}[{{ i }}];
    {% else %}
            {{ x }}_slabs[team][{{ buffer }}][depth][line / 4u] = {{ next }};
    {% endfor %}
  {% endcall %}
{% endmacro %}

{% macro fragment(x, mode, place, team="team") -%}
{% if mode == "along" %}vec4({% for i in range(4) %}{{ x }}_slabs[{{ team }}]{{ place }}[{{ i }}], {% endfor %}){% else %}{{ x }}_slabs[{{ team }}]{{ place }}{% endif %}
{%- endmacro %}

fn run(group: u32, invocation: u32) {
    let lane = invocation % {{ TEAM }}u;
    let team = invocation / {{ TEAM }}u % {{ TEAMS }}u;
{% if GROUPED is defined %}
    check_offsets(group, invocation);
    let tile = tile_of(group, {{ BM }}u, {{ BN }}u);
    let slice = tile.group;
    let row = tile.row;
    let column = tile.column;
    let a_start = 0u;
    let b_start = matrix_of(tile) * params.b_batch;
    let split = tile.begin;
    let length = tile.end - tile.begin;
{% else %}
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
    let split = slice / params.batches * params.chunk;
    let length = min(params.chunk, params.k - split);
{% endif %}
    let share = (length + {{ 16 * TEAMS - 1 }}u) / {{ 16 * TEAMS }}u * 16u;
    let begin = split + team * share;
    let end = min(begin + share, split + length);
    // Each 32 invocations cover 4 x 8 blocks, in pairs down the rows.
    let tx = lane / 32u % {{ TX // 8 }}u * 8u + lane / 2u % 8u;
    let ty = lane / {{ 4 * TX }}u * 4u + lane / 16u % 2u * 2u + lane % 2u;
{% for i in range(TM) %}
  {% for j in range(TN // 4) %}
    var sum{{ i }}_{{ j }} = vec4<f32>();
  {% endfor %}
{% endfor %}
{% for x, size, _, _ in sides %}
    var {{ x }}_next: array<vec4<f32>, {{ (2 * size + TEAM - 1) // TEAM }}>;
{% endfor %}
{{ fetch("begin") }}
{{ stash(0) }}
    workgroupBarrier();
    for (var done = 0u; done < share; done += 16u) {
        let k = begin + done;
{% for buffer in range(2) %}
{{ fetch("min(k + 16u, end - 8u)" if buffer and WHOLE_SLABS else "k + %du" % (8 + 8 * buffer)) }}
  {% for k in range(8) %}
        {
    {% for i in range(TM // 4) %}
            let a{{ i }} = {{ fragment("a", A_MODE, "[%d][%d][ty + %du]" % (buffer, k, i * TY)) }};
    {% endfor %}
    {% for j in range(TN // 4) %}
            let b{{ j }} = {{ fragment("b", B_MODE, "[%d][%d][tx + %du]" % (buffer, k, j * TX)) }};
    {% endfor %}
    {% if k == 7 and EARLY_BARRIER %}
{{ stash(1 - buffer) }}
            workgroupBarrier();
    {% endif %}
    {% for step in range(TM * TN) %}
      {% set i, j = (step % TM, step // TM) if A_ALONG_K == B_ALONG_K else (step // TN, step % TN) %}
            sum{{ i }}_{{ j // 4 }}[{{ j % 4 }}] = fma(a{{ i // 4 }}[{{ i % 4 }}], b{{ j // 4 }}[{{ j % 4 }}], sum{{ i }}_{{ j // 4 }}[{{ j % 4 }}]);
    {% endfor %}
        }
  {% endfor %}
  {% if not EARLY_BARRIER %}
{{ stash(1 - buffer) }}
        workgroupBarrier();
  {% endif %}
{% endfor %}
    }
{% for i in range(TM) %}
  {% for j in range(TN // 4) %}
    {% set place = "slice, row + 4u * ty + %du, column + 4u * tx + %du" % (i // 4 * 4 * TY + i % 4, 4 * j * TX) %}
    {% if TEAMS > 1 %}
      {# The teams meet in B's slabs, which they have finished with. #}
      {% set spot = "[0][lane / %du][lane %% %du]" % (BN // 4, BN // 4) %}
    workgroupBarrier();
    b_slabs[team]{{ spot }} = {{ ("array(S.x, S.y, S.z, S.w)" if B_MODE == "along" else "S") | replace("S", "sum%d_%d" % (i, j)) }};
    workgroupBarrier();
    if (team == {{ (i * TN // 4 + j) % TEAMS }}u) {
        finish_four({{ place }}, {% for t in range(TEAMS) %}{{ fragment("b", B_MODE, spot, t) }}{{ "" if loop.last else " + " }}{% endfor %});
    }
    {% else %}
    finish_four({{ place }}, sum{{ i }}_{{ j }});
    {% endif %}
  {% endfor %}
{% endfor %}
}
