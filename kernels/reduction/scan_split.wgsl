// Running sums over the middle axis of [outer, length, inner], from its end if REVERSE, for lines too long or too few to
// give each to one workgroup. A workgroup holds a piece of COLUMNS lines side by side, and learns from common/board.wgsl
// what comes before it. A piece posts its total. The last of each RUN posts the running sum instead, so that none collects
// more than RUN notes, and the order of the additions is fixed.
// With NOTES at 0, a piece is the whole of its lines.
{% from "common/board.wgsl" import COLUMNS, notes_of with context %}
{% set RUN = READERS * NOTES %}
{% set SHARE = [ITEMS // 2 * 2 + 1, 7] | min %}
{% set rounds = range(ITEMS) | batch(SHARE) | list %}
{% if NOTES %}
{{ notes_of("f32" if "f32" in (input.scalar, result.scalar) else "i32", "T()", gated=false) }}
fn join(a: T, b: T) -> T { return a + b; }
{% endif %}
var<workgroup> tile: array<T, {{ THREADS * SHARE }}>;
var<workgroup> totals: array<array<T, WORKGROUP>, 2>;
var<private> values: array<T, {{ ITEMS }}>;

fn place(position: u32) -> u32 { return {{ "(params.length - 1u - position)" if REVERSE else "position" }} * params.inner; }

// Turns `values` into the piece's running sums. Each round passes SHARE of them through workgroup memory, where a lane
// sums SHARE neighbours. SHARE is odd, which spreads the lanes over the banks.
fn scan_piece(lane: u32) {
    let column = lane % {{ COLUMNS }}u;
    let part = lane / {{ COLUMNS }}u;
    let mine = part * {{ SHARE * COLUMNS }}u + column;
    var carry = T();
{% set reaches = (1, 4, 16, 64, 256) | select("lt", LANES) | list %}
{% for round in rounds %}
    {
  {% for i in range(SHARE) %}
        tile[lane + {{ i * THREADS }}u] = {{ "values[%d]" % round[i] if i < round | length else "T()" }};
  {% endfor %}
        workgroupBarrier();
  {% for i in range(SHARE) %}
        let x{{ i }} = {{ "x%d + " % (i - 1) if i else "" }}tile[mine + {{ i * COLUMNS }}u];
  {% endfor %}
        var sum = x{{ SHARE - 1 }};
  {% for reach in reaches + [0] %}
    {% set half = loop.index0 % 2 %}
        totals[{{ half }}][lane] = sum;
        workgroupBarrier();
    {% for back in (reach, 2 * reach, 3 * reach) if 0 < back < LANES %}
        if (part >= {{ back }}u) { sum += totals[{{ half }}][lane - {{ back * COLUMNS }}u]; }
    {% endfor %}
  {% endfor %}
        var before = carry;
        if (part > 0u) { before += totals[{{ reaches | length % 2 }}][lane - {{ COLUMNS }}u]; }
        carry += totals[{{ reaches | length % 2 }}][{{ THREADS - COLUMNS }}u + column];
  {% for i in range(SHARE) %}
        tile[mine + {{ i * COLUMNS }}u] = before + x{{ i }};
  {% endfor %}
        workgroupBarrier();
  {% for i in round %}
        values[{{ i }}] = tile[lane + {{ loop.index0 * THREADS }}u];
  {% endfor %}
    }
{% endfor %}
}

fn first_of(piece: u32, lane: u32) -> u32 { return piece * {{ ITEMS * LANES }}u + lane / {{ COLUMNS }}u; }

// What is past the end follows all that is stored, so it may be anything.
fn load_piece(start: u32, first: u32) {
{% for i in range(ITEMS) %}
    values[{{ i }}] = T(load_input(start + place(min(first + {{ i * LANES }}u, params.length - 1u))));
{% endfor %}
}

fn run(group: u32, lane: u32) {
    let own = group / params.teams;
    let team = group - own * params.teams;
    let wanted_line = team * {{ COLUMNS }}u + lane % {{ COLUMNS }}u;
    let line = min(wanted_line, params.count - 1u);
    let start = line / params.inner * params.length * params.inner + line % params.inner;
{% if NOTES %}
    let slots = team * params.pieces;
    for (var piece = own; piece != DONE;) {
        load_piece(start, first_of(piece, lane));
        let whole = gather({% for i in range(ITEMS) %}{{ " + " if i else "" }}values[{{ i }}]{% endfor %}, lane);
        let closes = piece % {{ RUN }}u == {{ RUN - 1 }}u;
        if (!closes) { post(slots + piece, lane, whole); }
        scan_piece(lane);  // while the notes travel
        let earliest = max(piece - piece % {{ RUN }}u, 1u) - 1u;
        let missing = collect(slots + earliest, piece - earliest, own, lane);
        if (closes && missing == DONE && lane < {{ COLUMNS }}u) { post(slots + piece, lane, collected(lane) + whole); }
        piece = next_task(own, piece, select(earliest + missing, DONE, missing == DONE));
    }
    let carry = collected(lane);
{% else %}
    load_piece(start, first_of(0u, lane));
    scan_piece(lane);
    let carry = T();
{% endif %}
    if (line != wanted_line) { return; }
    let first = first_of(own, lane);
{% for round in rounds %}
  {% for tested in (false, true) %}
    {{ "else" if tested else "if (first + %du < params.length)" % (round[-1] * LANES) }} {
    {% for i in round %}
      {% set position = "first + %du" % (i * LANES) %}
        {{ "if (%s < params.length) " % position if tested else "" }}{ store_result(start + place({{ position }}), carry + values[{{ i }}]); }
    {% endfor %}
    }
  {% endfor %}
{% endfor %}
}
