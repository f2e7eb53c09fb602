// The nearest code to each row, in two launches and with no barriers. A squared distance is kept as its bits, which
// order as it does, with NaN last.

// @kernel nearest_of_part
// An invocation owns TM rows and one part of the codes, every `parts`-th, which it takes four at a time. The codebook
// comes transposed, so neighbouring invocations load neighbouring floats of it, and the same ones of the rows.
{% include "common/vector.wgsl" %}
const FARTHEST = 0x7f800001u;  // above infinity, and above no NaN

fn run(group: u32, lane: u32) {
    let item = group * WORKGROUP + lane;
    let own = item % params.parts;
    let first = item / params.parts * {{ TM }}u;
    if (first >= params.rows) { return; }
{% for i in range(TM) %}
    let start{{ i }} = min(first + {{ i }}u, params.rows - 1u) * params.width;
    var best{{ i }} = vec2(FARTHEST, own);
{% endfor %}
    for (var code = own; code < params.codes; code += 4u * params.parts) {
        // Past the end they repeat the last code, which wins only where it is the nearest.
        let codes = min(code + vec4(0u, 1u, 2u, 3u) * params.parts, vec4(params.codes - 1u));
{% for i in range(TM) %}
        var sums{{ i }} = vec4(0.0);
{% endfor %}
        for (var k = 0u; k < params.width; k += V) {
{% for i in range(TM) %}
            let row{{ i }} = load_input(start{{ i }} + k);
{% endfor %}
{% for j in range(V) %}
            {
                let at = (k + {{ j }}u) * params.codes + codes;
                let features = vec4(load_columns(at.x), load_columns(at.y), load_columns(at.z), load_columns(at.w));
  {% for i in range(TM) %}
                let gaps{{ i }} = features - part(row{{ i }}, {{ j }}u);
                sums{{ i }} = fma(gaps{{ i }}, gaps{{ i }}, sums{{ i }});
  {% endfor %}
            }
{% endfor %}
        }
{% for i in range(TM) %}
  {% for j in range(4) %}
        best{{ i }} = nearer(best{{ i }}, bitcast<u32>(sums{{ i }}[{{ j }}]), codes[{{ j }}]);
  {% endfor %}
{% endfor %}
    }
{% for i in range(TM) %}
    if (first + {{ i }}u < params.rows) {
        store_distances(own * params.rows + first + {{ i }}u, i32(best{{ i }}.x));
        store_choices(own * params.rows + first + {{ i }}u, i32(best{{ i }}.y));
    }
{% endfor %}
}

fn nearer(best: vec2<u32>, bits: u32, code: u32) -> vec2<u32> {
    return select(best, vec2(bits, code), bits < best.x);
}

// @kernel nearest_of_all
// An invocation owns a row.
fn run(group: u32, lane: u32) {
    let row = group * WORKGROUP + lane;
    if (row >= params.rows) { return; }
    var best = vec2(load_distances(row), load_choices(row));
    for (var other = 1u; other < params.parts; other++) {
        let found = vec2(load_distances(other * params.rows + row), load_choices(other * params.rows + row));
        if (found.x < best.x || (found.x == best.x && found.y < best.y)) { best = found; }
    }
    store_indices(row, best.y);
}
