// Rotates the first 2 * pairs features of each head by angles from tables, and copies the rest. An invocation owns V
// neighbouring features, and reads their partners too.
{% include "common/vector.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    let row = i / params.head_dim;
    let feature = i - row * params.head_dim;
    var value = load_x(i);
    if (feature < 2u * params.pairs) {
        let token = row % params.tokens;
{% if positions %}
        let given = load_positions(row / (params.heads * params.tokens) * params.tokens + token);
        let position = select(0u, params.first + u32(given), check_index(given, params.length - params.first));
{% else %}
        let position = params.first + token;
{% endif %}
        let start = position * params.pairs;
{% if INTERLEAVED and V == 4 %}
        let at = start + feature / 2u;
        let c = vec2(load_cos(at), load_cos(at + 1u));
        let s = vec2(load_sin(at), load_sin(at + 1u)) * params.direction;
        value = value * c.xxyy + value.yxwz * s.xxyy * vec4(-1.0, 1.0, -1.0, 1.0);
{% else %}
        let leads = {{ "feature % 2u == 0u" if INTERLEAVED else "feature < params.pairs" }};
        let gap = {{ "1u" if INTERLEAVED else "params.pairs" }};
        let at = start + {{ "feature / 2u" if INTERLEAVED else "select(feature - gap, feature, leads)" }};
        let partner = load_x(select(i - gap, i + gap, leads));
        value = value * load_cos(at) + partner * load_sin(at) * select(params.direction, -params.direction, leads);
{% endif %}
    }
    store_y(i, value);
}
