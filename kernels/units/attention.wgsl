// Attention on matrix units, for operands in blocks; the query's include the scale. A workgroup owns TOKENS tokens of one
// side of one head, and the other side streams past them, a block of 32 tokens a step. A subgroup keeps OWN tokens'
// features in fragments, and their sums too.
//
// Fragments are opaque, so a step's scores go to workgroup memory, 32 to a row, and come back as float16 weights. Four
// invocations share a row. Every operand is brought to one scale for the whole head, its top.
{% from "units/staging.wgsl" import each, functions, declare, fetch, stash, fragment with context %}
{% include "attention/scores.wgsl" %}
{{ functions() }}
{% set FORWARD, KEYS = kernel == "attention_units", kernel == "attention_units_grad_key" %}
{% set resident = ["query"] if FORWARD else ["key", "value"] if KEYS else ["query", "grad"] %}
{% set streamed = ["query", "grad"] if KEYS else ["key", "value"] %}
{% set tensors = ["query", "key", "value"] + ([] if FORWARD else ["grad"]) %}
{% set WIDE = (D + 31) // 32 %}{# blocks of features, which take SLOTS, a power of two #}
{% set BANDS, TURNS = TOKENS // 32, 4 * TOKENS // THREADS %}
{% set PITCH, RESIDENT_PITCH = 16 * SLOTS + 1, 8 * SLOTS * BANDS * (resident | length) + 1 %}
{# After the streamed blocks come the scores, in rows of 10 pieces, and then the weights, in rows of 5. The gradients have
   two of each. #}
{% set SCORES = 16 * PITCH %}
{% set WEIGHTS = SCORES + 10 * TOKENS * (resident | length) %}
{% set SIZE = [WEIGHTS + 5 * TOKENS * (2 if KEYS else 1), 16 * RESIDENT_PITCH] | max %}
{% set DOWN, ACROSS = OWN // matrix.m, 32 * WIDE // matrix.n %}
{% set HELD_LINES, PASSING_LINES = (matrix.n, matrix.m) if KEYS else (matrix.m, matrix.n) %}
{% set SUMMARIES = [128 // THREADS, 1] | max if KEYS else TURNS %}{# the queries that an invocation has in a step #}
const LOG2_E = 1.4426950408889634;
var<workgroup> staged: array<vec4<u32>, {{ SIZE }}>;
var<workgroup> tops: array<atomic<u32>, 4>;

// An invocation's first row, and its eight columns. Rows four apart take turns, which avoids bank conflicts.
struct Share { row: u32, column: u32, swapped: bool }

fn share_of(lane: u32) -> Share {
    return Share(lane / 32u * 8u + lane / 8u % 4u + lane / 4u % 2u * 4u, lane % 4u * 8u, lane / 4u % 2u == 1u);
}

fn row_of(own: Share, turn: u32) -> u32 { return own.row + turn * {{ THREADS // 4 }}u; }

// Swapped invocations take the second four first.
fn column_of(own: Share, half: u32) -> u32 { return own.column + 4u * (half ^ u32(own.swapped)); }

fn scores_at(row: u32, column: u32) -> vec4<f32> { return bitcast<vec4<f32>>(staged[{{ SCORES }}u + row * 10u + column / 4u]); }

fn put_weights(own: Share, row: u32, first: vec4<f32>, second: vec4<f32>) {
    let piece = vec4(pack2x16float(first.xy), pack2x16float(first.zw), pack2x16float(second.xy), pack2x16float(second.zw));
    staged[{{ WEIGHTS }}u + row * 5u + own.column / 8u] = select(piece, piece.zwxy, own.swapped);
}

// Whether query i sees each of four keys from j on. With j > i, the unsigned difference wraps past any window.
fn sees(i: u32, j: u32{{ ", example: u32" if spans else "" }}) -> vec4<bool> {
    let keys = j + vec4(0u, 1u, 2u, 3u);
    return (keys < vec4(params.keys)){{ " & (i - keys < vec4(params.window))" if CAUSAL else "" }}{{ " & (keys >= vec4(example))" if spans else "" }};
}

{# Four scores less `shift`, from the products at a row and a column. #}
{% macro shifted(column, shift) -%}
  {% if SOFTCAP %}(capped_four(scores_at(row, {{ column }}) * score_unit) - {{ shift }}){% else %}fma(scores_at(row, {{ column }}), vec4(score_unit), vec4(-{{ shift }})){% endif %}
{%- endmacro %}

{# For after `sees_all`: whether this step's tokens and the resident ones are all of one example. #}
{% set ONE_EXAMPLE = "" if not spans else " && step * 32u + 32u <= edge" if KEYS else " && step * 32u >= edge" %}

// Whether all of these queries see all of these keys.
fn sees_all(first_query: u32, queries: u32, first_key: u32, keys: u32) -> bool {
    return first_key + keys <= params.keys{{ " && first_key + keys <= first_query + 1u && first_query + queries - first_key <= params.window" if CAUSAL else "" }};
}

{# The gradients' query, in an invocation's `turn`. #}
{% macro query_at(step) %}{{ "(%s) * 32u + row_of(own, turn) %% 32u" % step if KEYS else "first + row_of(own, turn)" }}{% endmacro %}

{# A branch here would make the compiler wait for the loads before it. #}
{% macro fetch_summaries(step) %}
  {% call each("turn", SUMMARIES) %}
            let query = min({{ query_at(step) }}, params.queries - 1u);
            next_summaries[turn] = summary_of(query, query_row);
            {{ "next_starts[turn] = example_start(index, query);" if spans else "" }}
  {% endcall %}
{% endmacro %}

{% macro fetch_step(step) %}
        if ({{ step }} < end) {
  {% for x in streamed %}
{{ fetch(x, SLOTS, x, "%s_start + (%s) * %du + min(%s_slot, %du)" % (x, step, WIDE, x, WIDE - 1)) }}
  {% endfor %}
{{ fetch_summaries(step) if KEYS else "" }}
        }
{% endmacro %}

{# Everything before the first step. `role` 0 holds the first of `resident`, and 1 the second. #}
{% macro prepare() %}
    let own = share_of(lane);
    let index = group % params.all_heads;
    let own_count = params.{{ "keys" if KEYS else "queries" }};
    // The tiles with the most steps go first.
    let first = {{ "group / params.all_heads" if KEYS else "((own_count - 1u) / %du - group / params.all_heads)" % TOKENS }} * {{ TOKENS }}u;
    let query_row = index / params.heads * params.queries * params.heads + index % params.heads;
  {% if not CAUSAL %}
    let span = vec2(0u, params.{{ "queries" if KEYS else "keys" }});
  {% elif KEYS %}
    let span = vec2(first, min(first + {{ TOKENS - 1 }}u + params.window, params.queries));
  {% else %}
    let span = vec2(max(first + 1u, params.window) - params.window, min(first + {{ TOKENS }}u, params.keys));
  {% endif %}
  {% if not spans %}
    let begin = span.x / 32u;
    let end = (span.y + 31u) / 32u;
  {% elif KEYS %}
    let begin = span.x / 32u;
    let end = (min(span.y, example_end(index, first + {{ TOKENS - 1 }}u)) + 31u) / 32u;
    let edge = example_end(index, first);
  {% else %}
    let begin = max(span.x, example_start(index, first)) / 32u;
    let end = (span.y + 31u) / 32u;
    let edge = example_start(index, first + {{ TOKENS - 1 }}u);
  {% endif %}
  {% for x in tensors %}
    {% set keyed = x in ("key", "value") %}
    let {{ x }}_count = (params.{{ "keys" if keyed else "queries" }} + 31u) / 32u * {{ WIDE }}u;
    let {{ x }}_start = index / {{ SHARING if keyed else 1 }}u * {{ x }}_count;
{{ declare(x, SLOTS * (BANDS if x in resident else 1)) }}
  {% endfor %}
    var next_summaries: array<vec4<f32>, {{ SUMMARIES }}>;
    var next_starts: array<u32, {{ SUMMARIES }}>;
  {% for x in resident %}
{{ fetch(x, SLOTS * BANDS, x, "%s_start + min((first / 32u + %s_slot / %du) * %du + %s_slot %% %du, %s_count - 1u)" % (x, x, SLOTS, WIDE, x, SLOTS, x)) }}
  {% endfor %}
{{ fetch_step("begin") }}
    if (lane < 4u) { atomicStore(&tops[lane], 0u); }
    var found = vec4<f32>();
    for (var at = lane; at < max(query_count, key_count); at += WORKGROUP) {
  {% for x in tensors %}
        found[{{ loop.index0 }}] = max(found[{{ loop.index0 }}], load_{{ x }}_scales({{ x }}_start + min(at, {{ x }}_count - 1u)));
  {% endfor %}
    }
    workgroupBarrier();
  {% for x in tensors %}
    atomicMax(&tops[{{ loop.index0 }}], bitcast<u32>(found[{{ loop.index0 }}]));
  {% endfor %}
    workgroupBarrier();
  {% for x in tensors %}
    let {{ x }}_top = bitcast<f32>(atomicLoad(&tops[{{ loop.index0 }}]));
    let {{ x }}_inverse = inverse_of({{ x }}_top);
  {% endfor %}
    let score_unit = query_top * key_top;
  {% for x in resident %}
{{ stash(x, SLOTS * BANDS, loop.index0 * SLOTS * BANDS, RESIDENT_PITCH) }}
  {% endfor %}
    workgroupBarrier();
    let role = subgroup_index / {{ TOKENS // OWN }}u;
    let token = subgroup_index % {{ TOKENS // OWN }}u * {{ OWN }}u;
    let held_start = place((role * {{ BANDS }}u + token / 32u) * {{ SLOTS }}u, token % 32u, 0u, {{ RESIDENT_PITCH }}u);
    var held: array<array<{{ "Right" if KEYS else "Left" }}, {{ 32 * WIDE // matrix.k }}>, {{ OWN // HELD_LINES }}>;
  {% call each("line", OWN, HELD_LINES) %}{% call each("depth", 32 * WIDE, matrix.k) %}
    held[line / {{ HELD_LINES }}u][depth / {{ matrix.k }}u] = {{ fragment("Right" if KEYS else "Left", true, "held_start", "line", "depth", RESIDENT_PITCH) }};
  {% endcall %}{% endcall %}
    var sums: array<array<Sum, {{ ACROSS }}>, {{ DOWN }}>;
    workgroupBarrier();
{% endmacro %}

{# Stages a step's blocks, and leaves the products of each role's resident tokens with its streamed ones as scores. Rows are
   queries and columns keys, so resident keys give a stack of squares, one for each 32 of them. #}
{% macro score() %}
  {% for x in streamed %}
{{ stash(x, SLOTS, loop.index0 * SLOTS, PITCH) }}
  {% endfor %}
{{ fetch_step("step + 1u") }}
        workgroupBarrier();
        let passing_start = role * {{ 8 * SLOTS }}u;
        let score_start = {{ SCORES }}u + role * {{ 10 * TOKENS }}u + {{ "token / 32u * 320u + token % 32u / 4u" if KEYS else "token * 10u" }};
        var scores = array<array<Sum, {{ 32 // PASSING_LINES }}>, {{ OWN // HELD_LINES }}>();
  {% call each("depth", 32 * WIDE, matrix.k) %}{% call each("other", 32, PASSING_LINES) %}
        let passing = {{ fragment("Left" if KEYS else "Right", true, "passing_start", "other", "depth", PITCH) }};
    {% call each("i", OWN // HELD_LINES) %}
        let kept = held[i][depth / {{ matrix.k }}u];
        let j = other / {{ PASSING_LINES }}u;
        scores[i][j] = subgroupMatrixMultiplyAccumulate({{ "passing, kept" if KEYS else "kept, passing" }}, scores[i][j]);
    {% endcall %}
  {% endcall %}{% endcall %}
  {% call each("other", 32, PASSING_LINES) %}{% call each("line", OWN, HELD_LINES) %}
        let at = score_start + {{ "other * 10u + line / 4u" if KEYS else "line * 10u + other / 4u" }};
        subgroupMatrixStore<row_major>(&staged, at, scores[line / {{ HELD_LINES }}u][other / {{ PASSING_LINES }}u], 10u);
  {% endcall %}{% endcall %}
        workgroupBarrier();
{% endmacro %}

{# Adds `count` streamed tokens, from the piece `start`, times the weights from the piece `weights`, to the sums. #}
{% macro accumulate(weights, start, count=32) %}
        var lefts: array<Left, {{ DOWN }}>;
  {% call each("depth", count, matrix.k) %}
    {% call each("line", OWN, matrix.m) %}
        let at = {{ WEIGHTS }}u + {{ weights }} + {{ "depth * 5u + line / 8u" if KEYS else "line * 5u + depth / 8u" }};
        lefts[line / {{ matrix.m }}u] = subgroupMatrixLoad<Left, {{ "col_major" if KEYS else "row_major" }}>(&staged, at, 5u);
    {% endcall %}
    {% call each("feature", 32 * WIDE, matrix.n) %}
        let right = {{ fragment("Right", false, start, "feature", "depth", PITCH) }};
        let j = feature / {{ matrix.n }}u;
      {% call each("i", DOWN) %}
        sums[i][j] = subgroupMatrixMultiplyAccumulate(lefts[i], right, sums[i][j]);
      {% endcall %}
    {% endcall %}
  {% endcall %}
        workgroupBarrier();
{% endmacro %}

{# Passes the sums through the scores' place, 32 features at a time from `feature`. The caller handles the four at `column`
   in the `row` of its `turn`. #}
{% macro through_scores(back=false) %}
  {% set sum = "sums[line / %du][(feature + column) / %du]" % (matrix.m, matrix.n) %}
  {% set spot = "%du + (role * %du + token + line) * 10u + column / 4u" % (SCORES, TOKENS) %}
  {% set body = caller() %}
  {% call each("feature", 32 * WIDE, 32) %}
    {% call each("line", OWN, matrix.m) %}{% call each("column", 32, matrix.n) %}
        subgroupMatrixStore<row_major>(&staged, {{ spot }}, {{ sum }}, 10u);
    {% endcall %}{% endcall %}
        workgroupBarrier();
    {% call each("turn", TURNS) %}{% call each("half", 2) %}
        let row = row_of(own, turn);
        let column = lane % 4u * 4u + 16u * half;
{{ body }}
    {% endcall %}{% endcall %}
        workgroupBarrier();
    {% if back %}
      {% call each("line", OWN, matrix.m) %}{% call each("column", 32, matrix.n) %}
        {{ sum }} = subgroupMatrixLoad<Sum, row_major>(&staged, {{ spot }}, 10u);
      {% endcall %}{% endcall %}
        workgroupBarrier();
    {% endif %}
  {% endcall %}
{% endmacro %}

{# In `through_scores`: stores four features of the resident token `row`, in a dense [batch, tokens, heads, D]. #}
{% macro put_four(x, value) %}
        {
            let four = {{ value }};
            let at = ((index / params.heads * own_count + first + row) * params.heads + index % params.heads) * {{ D }}u + feature + column;
  {% for i in range(4 // x.vector) %}
            if (first + row < own_count && feature + column + {{ i }}u < {{ D }}u) { store_{{ x.name }}(at + {{ i }}u, four{{ "[%d]" % i if x.vector == 1 else "" }}); }
  {% endfor %}
        }
{% endmacro %}

// @kernel attention_units
// Rescaling the sums is a round trip through workgroup memory, so a row keeps its old peak until a weight would leave
// float16's range. A weight is 2^5 at the peak, which leaves room above it and precision below.
var<workgroup> overflowed_at: atomic<u32>;

{% set START = ", starts[turn]" if spans else "" %}
{% macro weigh(masked) %}
  {% call each("turn", TURNS) %}
            let row = row_of(own, turn);
    {% for half in range(2) %}
            var weights{{ half }} = exp2({{ shifted("column_of(own, %du)" % half, "peaks[turn]") }} * LOG2_E + 5.0);
      {% if masked %}
            weights{{ half }} = select(vec4<f32>(), weights{{ half }}, sees(first + row, step * 32u + column_of(own, {{ half }}u){{ START }}));
      {% endif %}
    {% endfor %}
            put_weights(own, row, weights0, weights1);
            added[turn] = dot(weights0 + weights1, vec4(1.0));
            overflows |= added[turn] > 32768.0;
  {% endcall %}
{% endmacro %}

fn run(group: u32, lane: u32) {
    if (lane == 0u) { atomicStore(&overflowed_at, 0xffffffffu); }
{{ prepare() }}
    var peaks = array({{ "f32(LOWEST), " * TURNS }});
    var masses: array<f32, {{ TURNS }}>;
    var added: array<f32, {{ TURNS }}>;
    var shrinks: array<f32, {{ TURNS }}>;
{% if spans %}
    var starts: array<u32, {{ TURNS }}>;
  {% call each("turn", TURNS) %}
    starts[turn] = example_start(index, first + row_of(own, turn));
  {% endcall %}
{% endif %}
    for (var step = begin; step < end; step += opaque(1u)) {
{{ score() }}
        var overflows = false;
        if (sees_all(first, {{ TOKENS }}u, step * 32u, 32u){{ ONE_EXAMPLE }}) {
{{ weigh(false) }}
        } else {
{{ weigh(true) }}
        }
        if (overflows) { atomicStore(&overflowed_at, step); }
        if (workgroupUniformLoad(&overflowed_at) == step) {
{% call each("turn", TURNS) %}
            let row = row_of(own, turn);
            var highest = vec4(peaks[turn]);
            for (var column = 0u; column < 32u; column += 4u) {
                highest = max(highest, select(vec4(LOWEST), {{ ("capped_four(%s)" if SOFTCAP else "%s") % "scores_at(row, column) * score_unit" }}, sees(first + row, step * 32u + column{{ START }})));
            }
            let peak = max(max(highest.x, highest.y), max(highest.z, highest.w));
            shrinks[turn] = exp(peaks[turn] - peak);
            masses[turn] *= shrinks[turn];
            peaks[turn] = peak;
{% endcall %}
{{ weigh(true) }}
            workgroupBarrier();
            if (step > begin) {
{% call through_scores(back=true) %}
        staged[{{ SCORES }}u + row * 10u + column / 4u] = bitcast<vec4<u32>>(scores_at(row, column) * shrinks[turn]);
{% endcall %}
            }
        }
{% call each("turn", TURNS) %}
        masses[turn] += added[turn];
{% endcall %}
{{ accumulate("token * 5u", "%du" % (8 * SLOTS)) }}
    }
{% call each("turn", TURNS) %}
    staged[{{ WEIGHTS }}u + turn * WORKGROUP + lane] = vec4(bitcast<u32>(masses[turn]));
{% endcall %}
    workgroupBarrier();
    var normalisers: array<f32, {{ TURNS }}>;
{% call each("turn", TURNS) %}
    let parts = {{ WEIGHTS }}u + turn * WORKGROUP + lane / 4u * 4u;
    let {{ "of_keys" if sinks else "mass" }} = dot(bitcast<vec4<f32>>(vec4(staged[parts].x, staged[parts + 1u].x, staged[parts + 2u].x, staged[parts + 3u].x)), vec4(1.0));
  {% if sinks %}
    let sink = load_sinks(index % params.heads);
    let fade = exp(peaks[turn] - max(peaks[turn], sink));
    peaks[turn] = max(peaks[turn], sink);
    let mass = of_keys * fade + 32.0 * exp(sink - peaks[turn]);
  {% endif %}
    let blind = bitcast<u32>(mass) == 0u;  // a query that sees nothing gives zeros
    normalisers[turn] = select({{ "fade" if sinks else "1.0" }} / mass, 0.0, blind);
    if (lane % 4u == 0u && first + row_of(own, turn) < params.queries) {
        // The log of the sum of the exponentials, and a factor that makes up for its rounding.
        let at = 2u * (query_row + (first + row_of(own, turn)) * params.heads);
        let log_sum = peaks[turn] + log(mass / 32.0);
        store_statistics(at, select(log_sum, 0.0, blind));
        store_statistics(at + 1u, select(32.0 / mass * exp(log_sum - peaks[turn]), 0.0, blind));
    }
{% endcall %}
{% call through_scores() %}
{{ put_four(result, "scores_at(row, column) * normalisers[turn] * value_top") }}
{% endcall %}
}

// @kernel attention_units_grad_query, attention_units_grad_key
// Half of the subgroups find the scores, and the others the weights' gradients. A weight is stored times 2^8. A score's
// gradient is stored over SLOPE_UNIT, since the largest that the tops allow is 2^29 times the features.
const SLOPE_UNIT = {{ 2 ** 14 * 32 * SLOTS }}.0;

// A query's two statistics, and the dot product of its output with that output's gradient.
fn summary_of(i: u32, query_row: u32) -> vec4<f32> { return load_summaries(4u * (query_row + i * params.heads)); }

{% macro slopes(masked) %}
  {% call each("turn", TURNS) %}
            let row = row_of(own, turn);
            let summary = summaries[turn % {{ SUMMARIES }}u];
            let along = summary.z * grad_inverse * value_inverse;
    {% for half in range(2) %}
            let column{{ half }} = column_of(own, {{ half }}u);
            var weights{{ half }} = exp({{ shifted("column%d" % half, "summary.x") }}) * (256.0 * summary.y);
      {% if masked %}
        {% set i, j = ("step * 32u + row % 32u", "first + row / 32u * 32u") if KEYS else ("first + row", "step * 32u") %}
            weights{{ half }} = select(vec4<f32>(), weights{{ half }}, sees({{ i }}, {{ j }} + column{{ half }}{{ ", starts[turn %% %du]" % SUMMARIES if spans else "" }}));
      {% endif %}
            let slopes{{ half }} = weights{{ half }} * ((scores_at(row + {{ TOKENS }}u, column{{ half }}) - along) * (1.0 / 256.0 / SLOPE_UNIT)){{ " * capped_slope_four(scores_at(row, column%d) * score_unit)" % half if SOFTCAP else "" }};
    {% endfor %}
            put_weights(own, row, slopes0, slopes1);
            {{ "put_weights(own, row + %du, weights0, weights1);" % TOKENS if KEYS else "" }}
  {% endcall %}
{% endmacro %}

fn run(group: u32, lane: u32) {
{{ prepare() }}
{{ "" if KEYS else fetch_summaries("begin") }}
    for (var step = begin; step < end; step += opaque(1u)) {
        var summaries = next_summaries;
        var starts = next_starts;
{% call each("turn", SUMMARIES) %}
        summaries[turn] = select(vec4<f32>(), summaries[turn], {{ query_at("step") }} < params.queries);
{% endcall %}
{{ score() }}
        if (sees_all({{ ("step * 32u, 32u, first, %du" if KEYS else "first, %du, step * 32u, 32u") % TOKENS }}){{ ONE_EXAMPLE }}) {
{{ slopes(false) }}
        } else {
{{ slopes(true) }}
        }
        workgroupBarrier();
{% if KEYS %}
        // One role sums the slopes times the queries, and the other the weights times the output's gradient.
{{ accumulate("(role * %du + token / 32u * 32u) * 5u + token %% 32u / 8u" % TOKENS, "passing_start") }}
{% else %}
        // Each role sums the slopes times half of the keys.
{{ accumulate("token * 5u + role * 2u", "role * 4u", 16) }}
{% endif %}
    }
    let slope_unit = grad_top * value_top * SLOPE_UNIT;
{% call through_scores() %}
        let halves = array(scores_at(row, column), scores_at(row + {{ TOKENS }}u, column));
  {% if KEYS %}
{{ put_four(grad_key, "halves[0] * slope_unit * query_top") }}
{{ put_four(grad_value, "halves[1] * (grad_top / 256.0)") }}
  {% else %}
{{ put_four(grad_query, "(halves[0] + halves[1]) * slope_unit * key_top * params.scale") }}
  {% endif %}
{% endcall %}
}
