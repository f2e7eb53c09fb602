// The product in a step of a recurrence: each of the batch's rows, with SUMS rows of the weight for each unit. Both run
// along k. The including kernel defines product_length, start_of_row, row_element, and for each row and unit gather,
// which loads what does not depend on the product, and finish.
//
// An invocation sums for TM rows and four columns, which are one unit's gates, or four units if SUMS is 1.
{% set TN = 4 if SUMS == 1 else SUMS %}
{% set UNITS = ACROSS * (4 if SUMS == 1 else 1) %}

struct Corner { row: u32, unit: u32 }

fn corner_of(tile: u32) -> Corner {
    let across = (params.width + {{ UNITS - 1 }}u) / {{ UNITS }}u;
    return Corner(tile / across * {{ ROWS }}u, tile % across * {{ UNITS }}u);
}

// Where a tile's rows and columns start. Those past the edge repeat the last.
fn a_start(corner: Corner, row: u32) -> u32 { return start_of_row(min(corner.row + row, params.batch - 1u)); }
fn b_start(corner: Corner, column: u32) -> u32 {
    let unit = min(corner.unit + column % {{ UNITS }}u, params.width - 1u);
    return (column / {{ UNITS }}u * params.width + unit) * product_length();
}

{% if not DEPTH %}
// For software adapters: an invocation owns a tile, and shares nothing.
fn run(group: u32, lane: u32) {
    let corner = corner_of(group * WORKGROUP + lane);
    if (corner.row >= params.batch) { return; }
  {% for i in range(TM) %}
    let a{{ i }} = a_start(corner, {{ i }}u);
    var sum{{ i }} = vec4(0.0);
  {% endfor %}
  {% for j in range(TN) %}
    let b{{ j }} = b_start(corner, {{ j }}u);
  {% endfor %}
    for (var k = 0u; k < product_length(); k++) {
        let columns = vec4({% for j in range(4) %}{{ "load_weight(b%d + k)" % j if j < TN else "0.0" }}, {% endfor %});
  {% for i in range(TM) %}
        sum{{ i }} += row_element(a{{ i }} + k) * columns;
  {% endfor %}
    }
    var sums = array({% for i in range(TM) %}sum{{ i }}, {% endfor %});
    for (var i = 0u; i < min({{ ROWS }}u, params.batch - corner.row) * {{ UNITS }}u; i++) {
        let row = corner.row + i / {{ UNITS }}u;
        let unit = corner.unit + i % {{ UNITS }}u;
        let found = sums[i / {{ UNITS }}u];
        if (unit < params.width) { finish(row, unit, gather(row, unit), {{ "vec4(found[i % 4u])" if SUMS == 1 else "found" }}); }
    }
}
{% else %}
// A step is too small to fill a GPU with the GEMM's tiles. So a workgroup owns only ROWS rows of a few units, and its
// TEAMS of invocations share out k. That advances in slabs of DEPTH, and the next slab is fetched into registers before
// the arithmetic on this one. At the end the teams' sums meet in the slab, and an invocation finishes one row and unit.
//
// Any order of k gives the product, so a vector in the slab holds elements that lie a quarter of the slab apart. Then
// neighbouring invocations load neighbouring floats, whatever the width's alignment.
  {% set DOWN, QUARTER = ROWS // TM, DEPTH // 4 %}
  {% set TEAM, PAIR = DOWN * ACROSS, [DOWN, 2] | min %}
  {% set TEAMS, AT_ONCE = THREADS // TEAM, THREADS // QUARTER %}
  {% set sides = [("a", ROWS, "row_element"), ("b", TN * ACROSS, "load_weight")] %}

var<workgroup> slab: array<vec4<f32>, {{ [(ROWS + TN * ACROSS) * QUARTER, THREADS * TM] | max }}>;

// Each line's vectors are permuted within eights, so that the lines which are read together lie on different banks.
  {% for x, first, together in (("a", 0, DOWN), ("b", ROWS, ACROSS)) %}
fn {{ x }}_place(line: u32, vector: u32) -> u32 {
    return ({{ first }}u + line) * {{ QUARTER }}u + (vector ^ (line % {{ together }}u * {{ 8 // ACROSS }}u % 8u));
}
  {% endfor %}

  {# Runs the caller for each line of which this invocation moves a vector. #}
  {% macro each_line() %}
    {% for x, lines, load in sides %}
      {% for first in range(0, lines, AT_ONCE) %}
            {{ "if (lane < %du) " % ((lines - first) * QUARTER) if first + AT_ONCE > lines else "" }}{
                let line = lane / {{ QUARTER }}u + {{ first }}u;
{{ caller(x, load, "%s_next[%d]" % (x, loop.index0)) }}            }
      {% endfor %}
    {% endfor %}
  {% endmacro %}

fn run(group: u32, lane: u32) {
    let corner = corner_of(group);
    let row = corner.row + lane / {{ UNITS }}u;
    let unit = corner.unit + lane % {{ UNITS }}u;
    let finishes = lane < {{ ROWS * UNITS }}u && row < params.batch && unit < params.width;
    var given = Given();
    if (finishes) { given = gather(row, unit); }

    // Neighbours read the same vectors in pairs, which halves the time of those loads on NVIDIA.
    let team = lane / {{ TEAM }}u;
    let tx = lane / {{ PAIR }}u % {{ ACROSS }}u;
    let ty = lane % {{ TEAM }}u / {{ PAIR * ACROSS }}u * {{ PAIR }}u + lane % {{ PAIR }}u;
  {% for x, lines, _ in sides %}
    var {{ x }}_next = array<vec4<f32>, {{ (lines + AT_ONCE - 1) // AT_ONCE }}>();
  {% endfor %}
  {% for i in range(TM) %}
    var sum{{ i }} = vec4(0.0);
  {% endfor %}
    let end = product_length();
    for (var k = 0u; k < end + {{ DEPTH }}u; k += {{ DEPTH }}u) {
        let wanted = k + lane % {{ QUARTER }}u + vec4(0u, 1u, 2u, 3u) * {{ QUARTER }}u;
        if (k < end) {
            let within = min(wanted, vec4(end - 1u));
  {% call(x, load, next) each_line() %}
                let at = {{ x }}_start(corner, line) + within;
                {{ next }} = vec4({{ load }}(at.x), {{ load }}(at.y), {{ load }}(at.z), {{ load }}(at.w));
  {% endcall %}
        }
        if (k > 0u) {
            for (var vector = 0u; vector < {{ QUARTER }}u; vector += {{ TEAMS }}u) {
  {% for j in range(TN) %}
                let b{{ j }} = slab[b_place(tx, team) + {{ j * ACROSS * QUARTER }}u + vector];
  {% endfor %}
  {% for i in range(TM) %}
                let a{{ i }} = slab[a_place(ty, team) + {{ i * DOWN * QUARTER }}u + vector];
    {% for part in "xyzw" %}
                sum{{ i }} = fma(vec4(a{{ i }}.{{ part }}), vec4({% for j in range(4) %}{{ "b%d.%s" % (j, part) if j < TN else "0.0" }}, {% endfor %}), sum{{ i }});
    {% endfor %}
  {% endfor %}
            }
        }
        workgroupBarrier();
        if (k < end) {
  {% call(x, _, next) each_line() %}
                slab[{{ x }}_place(line, lane % {{ QUARTER }}u)] = select(vec4(0.0), {{ next }}, wanted < vec4(end));
  {% endcall %}
        }
        workgroupBarrier();
    }

  {% for i in range(TM) %}
    slab[(team * {{ ROWS }}u + ty + {{ i * DOWN }}u) * {{ ACROSS }}u + tx] = sum{{ i }};
  {% endfor %}
    workgroupBarrier();
    if (finishes) {
        let first = lane / {{ UNITS }}u * {{ ACROSS }}u + lane % {{ ACROSS }}u;
        var sums = vec4(0.0);
        for (var other = 0u; other < {{ TEAMS }}u; other++) {
            sums += slab[first + other * {{ ROWS * ACROSS }}u]{{ "[lane %% %du / %du]" % (UNITS, ACROSS) if SUMS == 1 else "" }};
        }
        finish(row, unit, given, sums);
    }
}
{% endif %}
