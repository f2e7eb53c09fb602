// Rotates feature i of each head with feature i + head_dim / 2. An invocation owns V neighbouring pairs.
// If only the first TURNING pairs turn, they lie TURNING apart, and the features after them pair up with a frequency of zero.
//
// A float32 angle is off by 8e-3 at position 100,000. So each frequency is a 64-bit fraction of a turn,
// with its high words first in `frequencies`.
{% include "common/turns.wgsl" %}
{% include "common/vector.wgsl" %}

fn rotation(position: u32, high: i32, low: i32) -> vec2<f32> {
    return cos_sin(turns_of(position, bitcast<u32>(high), bitcast<u32>(low)));
}

fn run(group: u32, lane: u32) {
    let pair = (group * WORKGROUP + lane) * V;
    if (pair >= params.pairs) { return; }
    let row = pair / params.row_pairs;
    let sequence = row / params.tokens;
    let token = row - sequence * params.tokens;
    let i = pair % params.head_pairs;
    let feature = 2u * (pair - row * params.row_pairs) - i{{ " + select(%du, 0u, i < %du)" % (TURNING, TURNING) if TURNING else "" }};
{% set gap = "gap" if TURNING else "params.head_pairs" %}
{% set gain = "%s * " % AMPLITUDE if AMPLITUDE != 1 else "" %}
{% if TURNING %}
    let gap = select(params.head_pairs - {{ TURNING }}u, {{ TURNING }}u, i < {{ TURNING }}u);
{% endif %}
{% if positions %}
    let given = load_positions(row % params.position_count);
    let position = params.first + select(0u, u32(given), check_index(given, 0x7fffffffu));
{% else %}
    let position = params.first + token;
{% endif %}
    let high = load_frequencies(i);
    let low = load_frequencies(params.head_pairs + i);
{% for lane in "xyzw"[:V] %}
    let turn_{{ lane }} = rotation(position, high{{ "." ~ lane if V > 1 else "" }}, low{{ "." ~ lane if V > 1 else "" }});
{% endfor %}
    let c = {{ gain }}Vec({% for lane in "xyzw"[:V] %}turn_{{ lane }}.x, {% endfor %});
    let s = {{ gain }}params.direction * Vec({% for lane in "xyzw"[:V] %}turn_{{ lane }}.y, {% endfor %});
    let source = sequence * params.sequence_step + token * params.token_step + feature * params.feature_step;
    let a = load_x(source);
    let b = load_x(source + {{ gap }} * params.feature_step);
    let at = 2u * row * params.row_pairs + feature;
    let turned = pair - row * params.row_pairs < params.turned_pairs{{ " && i < %du" % TURNING if TURNING else "" }};
    store_y(at, select(a, a * c - b * s, turned));
    store_y(at + {{ gap }}, select(b, a * s + b * c, turned));
}
