// C = A B on matrix units, for operands in blocks. A workgroup owns a BM x BN tile of one batch and one split of k, and
// a subgroup SM x SN of that, in fragments.
//
// k advances by a block a step, through one buffer, with the next blocks on their way into registers. A step's last products
// are held back until the buffer is being refilled, so that the units have work during both barriers.
//
// With `a_tail` and `b_tail`, the sum goes on over their `params.tail` blocks, which adds a thin product for almost nothing.
// The including kernel defines finish_four and, with EXTRA, extra_four: what is added to four sums.
// With GROUPED, experts/tile.wgsl places the tiles.
{% from "units/staging.wgsl" import each, functions, declare, fetch, stash, fragment with context %}
{{ functions() }}
{% set TAIL = a_tail is defined and a_tail %}
{% set A_BLOCKS, B_BLOCKS = BM // 32, BN // 32 %}
{% set PITCH = 8 * (A_BLOCKS + B_BLOCKS) + 1 %}
{% set SUM_PITCH = SN // 4 + 2 %}
{% set DOWN, ACROSS = SM // matrix.m, SN // matrix.n %}
{% set LAST = 32 - matrix.k %}
{% set sides = [("a", A_BLOCKS, 0, A_ALONG_K), ("b", B_BLOCKS, A_BLOCKS, B_ALONG_K)] %}
var<workgroup> staged: array<vec4<u32>, {{ [16 * PITCH, THREADS // matrix.subgroup * matrix.m * SUM_PITCH] | max }}>;
var<workgroup> tops: array<atomic<u32>, {{ A_BLOCKS + B_BLOCKS }}>;

{# The number of this invocation's block of `x`, at one of `depth` steps. #}
{% macro block(x, along, step, depth) -%}
{{ "%s_batch" % x if GROUPED is defined else "batch" }} * {{ x }}_lines * {{ depth }} + {{ "%s_line * %s + %s" % (x, depth, step) if along else "(%s) * %s_lines + %s_line" % (step, x, x) }}
{%- endmacro %}

{% macro fetch_step(step) %}
        if ({{ step }} < min(end, depth)) {
  {% for x, count, _, along in sides %}
{{ fetch(x, count, x, block(x, along, step, "depth")) }}
  {% endfor %}
  {% if TAIL %}
        } else if ({{ step }} < end) {
    {% for x, count, _, along in sides %}
{{ fetch(x, count, x ~ "_tail", block(x, along, step ~ " - depth", "params.tail")) }}
    {% endfor %}
  {% endif %}
        }
{% endmacro %}

{% macro stash_step() %}
  {% for x, count, first, _ in sides %}
{{ stash(x, count, first, PITCH) }}
  {% endfor %}
{% endmacro %}

{# Loads the fragments at `k` in the step. Two sets of registers take turns. #}
{% macro fragments(k) %}
  {% call each("line", SM, matrix.m) %}
        lefts[{{ k }} / {{ matrix.k }}u % 2u][line / {{ matrix.m }}u] = {{ fragment("Left", A_ALONG_K, "a_first * 8u", "line", k, PITCH) }};
  {% endcall %}
  {% call each("line", SN, matrix.n) %}
        rights[{{ k }} / {{ matrix.k }}u % 2u][line / {{ matrix.n }}u] = {{ fragment("Right", B_ALONG_K, "(%du + b_first) * 8u" % A_BLOCKS, "line", k, PITCH) }};
  {% endcall %}
{% endmacro %}

{# Multiplies those at `k`, for some rows of the sums. The rows run to and fro, so that each reuses the last operand. #}
{% macro products(k, first, stop) %}
  {% call each("done", stop - first) %}{% call each("turn", ACROSS) %}
        let i = {{ first }}u + done;
        let j = select(turn, {{ ACROSS - 1 }}u - turn, i % 2u == 1u);
        let side = {{ k }} / {{ matrix.k }}u % 2u;
        sums[i][j] = subgroupMatrixMultiplyAccumulate(lefts[side][i], rights[side][j], sums[i][j]);
  {% endcall %}{% endcall %}
{% endmacro %}

fn run(group: u32, lane: u32) {
{% if GROUPED is defined %}
    let tile = tile_of(group, {{ BM }}u, {{ BN }}u);
    if (tile.row >= tile.row_end) { return; }
    let slice = tile.group;
    let row = tile.row;
    let column = tile.column;
    let a_batch = 0u;
    let b_batch = matrix_of(tile);
    let depth = params.k / 32u;
    let begin = tile.begin / 32u;
    let end = tile.end / 32u{{ " + select(0u, params.tail, tile.end > 0u)" if TAIL else "" }};
{% else %}
    // Tiles run in bands of 16 rows, so that those in flight together share their operands in the cache.
    let rows = (params.m + {{ BM - 1 }}u) / {{ BM }}u;
    let columns = (params.n + {{ BN - 1 }}u) / {{ BN }}u;
    let slice = group / (rows * columns);
    let tile = group % (rows * columns);
    let band = tile / (16u * columns) * 16u;
    let height = min(16u, rows - band);
    let row = (band + (tile - band * columns) % height) * {{ BM }}u;
    let column = (tile - band * columns) / height * {{ BN }}u;
    let batch = slice % params.batches;
    let depth = (params.k + 31u) / 32u;
    let begin = slice / params.batches * (params.chunk / 32u);
    let end = min(begin + params.chunk / 32u, depth{{ " + params.tail" if TAIL else "" }});
{% endif %}
{% for x, count, _, _ in sides %}
{{ declare(x, count) }}
    let {{ x }}_lines = (params.{{ "m" if x == "a" else "n" }} + 31u) / 32u;
    let {{ x }}_line = min({{ "row" if x == "a" else "column" }} / 32u + {{ x }}_slot, {{ x }}_lines - 1u);
{% endfor %}
{{ fetch_step("begin") }}
    if (lane < {{ A_BLOCKS + B_BLOCKS }}u) { atomicStore(&tops[lane], 0u); }
{% for x, count, _, along in sides %}
    var {{ x }}_top = 0.0;
    for (var step = begin + {{ x }}_lane; step < min(end, depth); step += {{ THREADS // count }}u) {
        {{ x }}_top = max({{ x }}_top, load_{{ x }}_scales({{ block(x, along, "step", "depth") }}));
    }
  {% if TAIL %}
    for (var step = max(begin, depth) + {{ x }}_lane; step < end; step += {{ THREADS // count }}u) {
        {{ x }}_top = max({{ x }}_top, load_{{ x }}_tail_scales({{ block(x, along, "step - depth", "params.tail") }}));
    }
  {% endif %}
{% endfor %}
    workgroupBarrier();
{% for x, _, first, _ in sides %}
    atomicMax(&tops[{{ first }}u + {{ x }}_slot], bitcast<u32>({{ x }}_top));
{% endfor %}
    workgroupBarrier();
{% for x, _, first, _ in sides %}
    let {{ x }}_inverse = inverse_of(bitcast<f32>(atomicLoad(&tops[{{ first }}u + {{ x }}_slot])));
{% endfor %}

    let a_first = subgroup_index / {{ BN // SN }}u * {{ SM // 32 }}u;
    let b_first = subgroup_index % {{ BN // SN }}u * {{ SN // 32 }}u;
    var sums: array<array<Sum, {{ ACROSS }}>, {{ DOWN }}>;
    var lefts: array<array<Left, {{ DOWN }}>, 2>;
    var rights: array<array<Right, {{ ACROSS }}>, 2>;
{{ stash_step() }}
{{ fetch_step("begin + 1u") }}
    workgroupBarrier();
{{ fragments("0u") }}
    var step = begin;
    loop {
{% call each("k", LAST, matrix.k) %}
{{ fragments("(k + %du)" % matrix.k) }}
{{ products("k", 0, DOWN) }}
{% endcall %}
        workgroupBarrier();
{{ stash_step() }}
{{ products("%du" % LAST, 0, DOWN // 4) }}
{{ fetch_step("step + 2u") }}
        workgroupBarrier();
{{ fragments("0u") }}
{{ products("%du" % LAST, DOWN // 4, DOWN) }}
        step += opaque(1u);
        if (step >= end) { break; }
    }
    workgroupBarrier();

    // A row of fragments at a time leaves through workgroup memory. An invocation keeps to four columns.
{% set APART = matrix.subgroup // (SN // 4) %}
    let own = subgroup_index * {{ matrix.m * SUM_PITCH }}u;
    let down = subgroup_lane / {{ SN // 4 }}u;
    let across = subgroup_lane % {{ SN // 4 }}u;
    let first_row = row + a_first * 32u + down;
    let first_column = column + b_first * 32u + across * 4u;
    let b_unit = bitcast<f32>(atomicLoad(&tops[{{ A_BLOCKS }}u + b_first + across / 8u]));
    var next_extras: array<vec4<f32>, {{ matrix.m // APART }}>;
{% macro fetch_extras(line) %}
  {% if EXTRA %}{% call each("item", matrix.m, APART) %}
        next_extras[item / {{ APART }}u] = extra_four(slice, first_row + {{ line }} + item, first_column);
  {% endcall %}{% endif %}
{% endmacro %}
{{ fetch_extras("0u") }}
{% call each("line", SM, matrix.m) %}
  {% call each("j", ACROSS) %}
        subgroupMatrixStore<row_major>(&staged, own + j * {{ matrix.n // 4 }}u, sums[line / {{ matrix.m }}u][j], {{ SUM_PITCH }}u);
  {% endcall %}
        var extras = next_extras;
        if (line < {{ SM - matrix.m }}u) {
{{ fetch_extras("line + %du" % matrix.m) }}
        }
        workgroupBarrier();
        let unit = bitcast<f32>(atomicLoad(&tops[a_first + line / 32u])) * b_unit;
  {% call each("item", matrix.m, APART) %}
        let sum = bitcast<vec4<f32>>(staged[own + (down + item) * {{ SUM_PITCH }}u + across]) * unit;
        finish_four(slice, first_row + line + item, first_column, {{ "params.alpha * sum + extras[item / %du]" % APART if EXTRA else "sum" }});
  {% endcall %}
        workgroupBarrier();
{% endcall %}
}
