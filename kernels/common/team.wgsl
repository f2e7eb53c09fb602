{# For kernels of common/row.wgsl whose rows may be too long for one workgroup to hold. Import it `with context`.

   With NOTES above 0, a team of `params.pieces` workgroups shares the rows. Each reduces its piece and trades the result
   with the others, so what it holds is read only once. A piece has `params.turns` loads a lane, or one fewer if it is
   among the first `params.shorter`. The `split` form chooses all this.

   With ALIGN above 0, a row of odd length is taken from its first multiple of ALIGN in memory, and its head comes last. So
   neighbouring lanes fill whole sectors.

   With the optional constant PARTS, a team reduces several rows as one. They are `params.teams` apart, and each has PARTS
   pieces.

   A kernel starts with `frame`, takes its `row` from `share_of`, and makes one of the reductions below. Their `holds`
   maps names to loads, which `held` then gives. An invocation with no row repeats the last row's loads. #}
{% import "common/row.wgsl" as rows with context %}
{% from "common/board.wgsl" import notes_of with context %}
{% from "common/items.wgsl" import all_items, in_registers, in_round, rounds with context %}

{% macro notes_of_moments() %}
{{ notes_of("vec3<f32>", "Note()") }}
// A count, a mean, and the sum of squared distances from it.
fn join(a: Note, b: Note) -> Note {
    let share = b.x / max(a.x + b.x, 1.0);
    let gap = b.y - a.y;
    return Note(a.x + b.x, select(a.y + gap * share, b.y, a.x == 0.0), a.z + b.z + gap * (gap * (a.x * share)));
}
{% endmacro %}

{# `kind` names the reduction: "sum", "sums", "peak", "peak and sum" or "moments". #}
{% macro frame(kind) %}
{{ rows.frame() }}
{% if SHELF %}
var<workgroup> shelf: array<Vec, {{ ROUND * THREADS }}>;
{% endif %}
{% if NOTES %}
  {% if kind == "moments" %}
{{ notes_of_moments() }}
  {% elif "peak" in kind %}
{{ notes_of("vec2<f32>", "Note(LOWEST, 0.0)") if kind == "peak" else notes_of("vec3<f32>", "Note(LOWEST, 0.0, 0.0)") }}
fn join(a: Note, b: Note) -> Note {
    let peak = max(a.x, b.x);
    return Note(peak, a.y * exp(a.x - peak) + b.y * exp(b.x - peak){{ "" if kind == "peak" else ", a.z + b.z" }});
}
  {% else %}
{{ notes_of("f32" if kind == "sum" else "vec2<f32>", "Note()") }}
fn join(a: Note, b: Note) -> Note { return a + b; }
  {% endif %}

  {% set before = "params.pieces * params.rounds * %du + piece * %du" % (ROUND, ITEMS) if ROUND else "piece * params.turns" %}
fn begin_of(piece: u32) -> u32 { return ({{ before }} - min(piece, params.shorter)) * {{ LANES * V }}u; }
  {% if ROUND %}

// The rounds of all the pieces lie before what any of them holds. They take turns, so the team goes through memory in order.
fn first_of_round(round: u32, piece: u32, row: Row) -> u32 {
    return row.first - begin_of(piece) + (round * params.pieces + piece) * {{ ROUND * LANES * V }}u;
}
  {% endif %}

fn piece_of(team: u32, piece: u32, lane: u32) -> Row {
    let row = row_of(team{{ " + piece / %du * params.teams" % PARTS if PARTS is defined else "" }}, lane, params.rows, params.width);
    let in_row = piece{{ " %% %du" % PARTS if PARTS is defined else "" }};
    var share = Row(row.index, begin_of(in_row) + row.first, min(begin_of(in_row + 1u), row.end), row.leads && piece == 0u);
  {% if ALIGN %}
    let head = (0u - row.index / params.interleaved * params.width) % {{ ALIGN }}u;
    share.first += head;
    share.end += select(0u, head, row.end > 0u);
  {% endif %}
    return share;
}

fn share_of(group: u32, lane: u32) -> Row {
    let team = group / params.pieces;
    return piece_of(team, group - team * params.pieces, lane);
}
  {% if OVERLAP %}

// A sector that two workgroups write at different times must be read too. So each is left to the one that has its first
// element in a row before the overlap. LANES is a multiple of OVERLAP, so all of a lane's items lie alike in theirs.
fn owns_sectors(group: u32, lane: u32, row: Row) -> bool {
    let place = (row.index / params.interleaved * params.width + row.first) * params.interleaved + row.index % params.interleaved;
    let in_team = max(lane % {{ THREADS // LANES }}u, select(0u, {{ OVERLAP }}u, group < params.pieces));
    return in_team - place % {{ OVERLAP }}u < {{ THREADS // LANES - OVERLAP }}u;
}
  {% endif %}
{% else %}
{{ rows.reducer("row_sums", "Add", "vec2<f32>") }}
fn share_of(group: u32, lane: u32) -> Row { return row_of(group, lane, params.rows, params.width); }
{% endif %}
{% endmacro %}

{# The caller's body runs in the invocations that have results to store. #}
{% macro storing() %}
    if ({{ "row.end > 0u" if THREADS > LANES else "true" }}{{ " && owns_sectors(group, lane, row)" if OVERLAP else "" }}) {
{{ caller() }}
    }
{% endmacro %}

{# For the stores, as `all_items` in common/items.wgsl. #}
{% macro each(holds, by_column=()) %}
{% set body = caller %}
{% call storing() %}{% call(item) all_items(holds, true, by_column) %}{{ body(item) }}{% endcall %}{% endcall %}
{% endmacro %}

{# The caller's body reduces an invocation's share of `row`. In a team, `whole` is then the join of each one's `note`.
   `by_column` names bindings with an element for each column, which are drawn into the cache while the notes travel. #}
{% macro in_pieces(holds, note, by_column=()) %}
{% for name in holds if ITEMS %}
    var {{ name }}: array<Vec, {{ ITEMS }}>;
{% endfor %}
{% if NOTES %}
    // The board numbers invocations so that neighbours have different rows.
    let seat = {{ "lane" if ACROSS else "lane %% %du * %du + lane / %du" % (LANES, THREADS // LANES, LANES) }};
    let team = group / params.pieces;
    let slots = team * params.pieces;
    {{ "patience += 32u * params.rounds;" if ROUND else "" }}
    for (var piece = group - slots; piece != DONE;) {
    let row = piece_of(team, piece, lane);
{% endif %}
{% for name, load in holds.items() if ITEMS %}
  {% call(item) in_registers() %}
        {{ name }}[{{ item }}] = {{ load }};
  {% endcall %}
{% endfor %}
{{ caller() }}
{% if NOTES %}
    post(slots + piece, seat, gather({{ note }}, seat));
  {% if by_column and ITEMS and not ROUND %}
    var touched = 0.0;
    {% for sector in range(0, ITEMS * V * LANES, 8 * THREADS) %}
      {% for name in by_column %}
    touched += part(load_{{ name }}(min(begin_of(piece) + lane * 8u + {{ sector }}u, params.width - V)), 0u);
      {% endfor %}
    {% endfor %}
    if (touched == 1e-30) { patience = 0u; }  // harmless, and it keeps the loads
  {% endif %}
    piece = next_task(group - slots, piece, collect(slots, params.pieces, group - slots, seat));
    }
    let whole = collected(seat);
    let piece = group - slots;
{% endif %}
{% endmacro %}

{# Defines `name`, the row's sum of what the caller adds to `own` for each item. With `both`, a vec2 of that and `also`. #}
{% macro summed(name, holds, both=false, by_column=()) %}
{% set add, note = caller, "vec2(total(own), total(also))" if both else "total(own)" %}
{% call in_pieces(holds, note, by_column) %}
    var own = Vec();
    var also = Vec();
  {% call(item) all_items(holds) %}{{ add(item) }}{% endcall %}
{% endcall %}
    let {{ name }} = {{ "whole" if NOTES else "%s(%s, lane)" % ("row_sums" if both else "row_sum", note) }};
{% endmacro %}

{# Defines `squares`, the sum of the squares of what is held as "values". #}
{% macro sum_of_squares(holds, by_column) %}
{% call(item) summed("squares", holds, by_column=by_column) %}
        let x = {{ rows.held("values", holds["values"], item) }};
        own += x * x;
{% endcall %}
{% endmacro %}

{# Takes the `values` that `items` goes through into `own_peak`, `own_mass` and `own_sum`. #}
{% macro weigh(items, keep=false) %}
    {
    let before = own_peak;
{% call(item) items() %}
        own_peak = max(own_peak, largest(values[{{ item }}]));
{% endcall %}
    {{ "own_mass *= exp(before - own_peak);" if ROUND else "" }}
{% call(item) items() %}
        let weight = exp(values[{{ item }}] - own_peak);
        own_mass += total(weight);
        own_sum += total(values[{{ item }}]);
        {{ "values[%d] = weight;" % item if keep else "" }}
{% endcall %}
    }
{% endmacro %}

{# Holds "values", and defines `peak` and `mass` as common/row.wgsl does. `with_sum` adds their `sum`. `keep_weights`
   replaces the values in registers with exp(value - held_peak). #}
{% macro peak_and_mass(load, with_sum=false, keep_weights=false) %}
    var own_peak: f32;
    var held_peak: f32;
{% call in_pieces({"values": load}, "Note(own_peak, own_mass%s)" % (", own_sum" if with_sum else "")) %}
    own_peak = LOWEST;
    var own_mass = 0.0;
    var own_sum = 0.0;
  {% if ITEMS %}
{{ weigh(in_registers, keep_weights) }}
    held_peak = own_peak;
    {% call rounds({"values": load}) %}{{ weigh(in_round) }}{% endcall %}
  {% else %}
    {% call(item) all_items({"values": load}) %}
        let x = {{ load }};
{{ rows.weigh_one() }}
        own_sum += total(x);
    {% endcall %}
  {% endif %}
{% endcall %}
{{ rows.whole_peak_and_mass("whole" if NOTES else none) }}
{% if with_sum %}
    let sum = {{ "whole.z" if NOTES else "row_sum(own_sum, lane)" }};
{% endif %}
{% endmacro %}

{# Holds "values", and defines their `centre` and `variance`. #}
{% macro moments(load, by_column) %}
{% if NOTES %}
  {% call in_pieces({"values": load}, "own", by_column) %}
    var seen = 0.0;
    var mean = Vec();
    var spread = Vec();
    {% call(item) all_items({"values": load}) %}
        let x = {{ rows.held("values", load, item) }};
        let gap = x - mean;
        seen += 1.0;
        mean += gap * (1.0 / seen);
        spread += gap * (x - mean);
    {% endcall %}
    var own = Note(seen, part(mean, 0u), part(spread, 0u));
    {% for i in range(1, V) %}
    own = join(own, Note(seen, mean[{{ i }}], spread[{{ i }}]));
    {% endfor %}
  {% endcall %}
    let centre = whole.y;
    let variance = whole.z / whole.x;
{% else %}
  {% call(item) summed("sum", {"values": load}) %}
        own += {{ rows.held("values", load, item) }};
  {% endcall %}
    // A sum of large numbers rounds, so the second pass also measures how far the first mean is off.
    let rough = sum / f32(params.width);
    own = Vec();
  {% call(item) all_items({"values": load}) %}
        let x = {{ rows.held("values", load, item) }} - rough;
        own += x;
        also += x * x;
  {% endcall %}
    let means = row_sums(vec2(total(own), total(also)), lane) / f32(params.width);
    let centre = rough + means.x;
    let variance = abs(means.y - means.x * means.x);
{% endif %}
{% endmacro %}
