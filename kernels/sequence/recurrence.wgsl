// One step of an RNN, a GRU or an LSTM, forward or backward: the product with the recurrent weight, which
// sequence/step_product.wgsl shares out, and then the cell's arithmetic for each unit of each sequence.
//
// The tape is [planes, slots, batch, width]. Token t lies between the slots t and t + 1, in either direction, so the
// states before all tokens are one matrix, for the weight's gradient. The planes are:
//
//   RNN    h          GRU    h, r, z, n, and n's part of the product          LSTM    h, c, i, f, g, o
//
// A token's gates are kept beside the state before it. Without a backward pass there are only states, in two slots.
{% include "elementwise/functions.wgsl" %}
{% set GATES = {"gru": 3, "lstm": 4}.get(CELL, 1) %}

fn place(slot: u32, row: u32, unit: u32) -> u32 { return (slot * params.batch + row) * params.width + unit; }
// In a tensor of [tokens, batch, gates * width].
fn gate_place(t: u32, row: u32, gate: u32, unit: u32) -> u32 {
    return ((t * params.batch + row) * {{ GATES }}u + gate) * params.width + unit;
}
fn plane(index: u32) -> u32 { return place(index * slots(), 0u, 0u); }
fn before(row: u32, unit: u32) -> u32 { return place((token() + params.reverse) % slots(), row, unit); }
fn after(row: u32, unit: u32) -> u32 { return place((token() + 1u - params.reverse) % slots(), row, unit); }

// @kernel recurrence_step
{% set SUMS = GATES %}
fn slots() -> u32 { return params.slots; }
fn token() -> u32 { return select(params.step, params.tokens - 1u - params.step, params.reverse == 1u); }
fn product_length() -> u32 { return params.width; }
fn start_of_row(row: u32) -> u32 { return before(row, 0u); }
fn row_element(at: u32) -> f32 { return load_tape(at); }

struct Given { input: vec4<f32>, bias: vec4<f32>, state: f32 }

fn gather(row: u32, unit: u32) -> Given {
    var given = Given();
{% for gate in range(GATES) %}
    given.input[{{ gate }}] = load_projected(gate_place(token(), row, {{ gate }}u, unit));
  {% if bias %}
    given.bias[{{ gate }}] = load_bias({{ gate }}u * params.width + unit);
  {% endif %}
{% endfor %}
{% if GATES > 1 %}
    given.state = load_tape(plane({{ 1 if CELL == "lstm" else 0 }}u) + before(row, unit));
{% endif %}
    return given;
}

fn finish(row: u32, unit: u32, given: Given, sums: vec4<f32>) {
    let product = sums + given.bias;
    let x = given.input + product;
    let is_last = params.step + 1u == params.tokens;
{% if CELL == "lstm" %}
    let gates = vec4(sigmoid(x[0]), sigmoid(x[1]), hyperbolic_tangent(x[2]), sigmoid(x[3]));
    let c = gates[1] * given.state + gates[0] * gates[2];
    let h = gates[3] * hyperbolic_tangent(c);
    store_tape(plane(1u) + after(row, unit), c);
    if (is_last) { store_last_c(place(0u, row, unit), c); }
{% elif CELL == "gru" %}
    let r = sigmoid(x[0]);
    let gates = vec4(r, sigmoid(x[1]), hyperbolic_tangent(given.input[2] + r * product[2]), product[2]);
    let h = gates[2] + gates[1] * (given.state - gates[2]);
{% elif CELL == "tanh" %}
    let h = hyperbolic_tangent(x[0]);
{% else %}
    let h = or_nan(x[0], max(x[0], 0.0));
{% endif %}
    store_tape(after(row, unit), h);
    store_y(place(token(), row, unit), h);
    if (is_last) { store_last_h(place(0u, row, unit), h); }
{% if GATES > 1 %}
    if (params.learning == 1u) {
  {% for i in range(4) %}
        store_tape(plane({{ GATES - 2 + i }}u) + before(row, unit), gates[{{ i }}]);
  {% endfor %}
    }
{% endif %}
}
{% include "sequence/step_product.wgsl" %}

// @kernel recurrence_step_back
// The product takes the gradient of the following token's gates back to h, through the transposed weight.
{% set SUMS = 1 %}
fn slots() -> u32 { return params.tokens + 1u; }
fn token() -> u32 { return select(params.tokens - 1u - params.step, params.step, params.reverse == 1u); }
fn product_length() -> u32 { return select({{ GATES }}u * params.width, 0u, params.step == 0u); }
fn start_of_row(row: u32) -> u32 { return gate_place(token() + 1u - 2u * params.reverse, row, 0u, 0u); }
fn row_element(at: u32) -> f32 { return load_of_product(at); }

// `earlier` and `later` are the states around the token: c in an LSTM, and otherwise h.
struct Given { gates: vec4<f32>, grad: f32, grad_last: f32, carried: f32, earlier: f32, later: f32 }

fn gather(row: u32, unit: u32) -> Given {
    var given = Given();
    given.grad = load_grad_y(place(token(), row, unit));
    if (params.step == 0u) {
        given.grad_last = load_grad_h(place(0u, row, unit));
{% if CELL == "lstm" %}
        given.carried = load_grad_c(place(0u, row, unit));
{% endif %}
    }
{% if GATES > 1 %}
    if (params.step > 0u) { given.carried = load_carried(place(0u, row, unit)); }
    given.earlier = load_tape(plane({{ GATES - 3 }}u) + before(row, unit));
  {% for i in range(4) %}
    given.gates[{{ i }}] = load_tape(plane({{ GATES - 2 + i }}u) + before(row, unit));
  {% endfor %}
{% endif %}
{% if CELL != "gru" %}
    given.later = load_tape(plane({{ 1 if CELL == "lstm" else 0 }}u) + after(row, unit));
{% endif %}
    return given;
}

fn finish(row: u32, unit: u32, given: Given, sums: vec4<f32>) {
    let dh = given.grad + given.grad_last + sums[0]{{ " + given.carried" if CELL == "gru" else "" }};
    let gates = given.gates;
    let through_sigmoid = gates * (1.0 - gates);
    let through_tanh = 1.0 - gates[2] * gates[2];
{% if CELL == "lstm" %}
    let squashed = hyperbolic_tangent(given.later);
    let dc = given.carried + dh * gates[3] * (1.0 - squashed * squashed);
    let slopes = vec4(dc * gates[2], dc * given.earlier, dc * gates[0], dh * squashed)
        * vec4(through_sigmoid.xy, through_tanh, through_sigmoid.w);
    store_carried(place(0u, row, unit), dc * gates[1]);
{% elif CELL == "gru" %}
    let dn = dh * (1.0 - gates[1]) * through_tanh;
    let slopes = vec3(vec2(dn * gates[3], dh * (given.earlier - gates[2])) * through_sigmoid.xy, dn * gates[0]);
    store_carried(place(0u, row, unit), dh * gates[1]);
  {% for slope in ("slopes[0]", "slopes[1]", "dn") %}
    store_of_projected(gate_place(token(), row, {{ loop.index0 }}u, unit), {{ slope }});
  {% endfor %}
{% elif CELL == "tanh" %}
    let slopes = vec2(dh * (1.0 - given.later * given.later));
{% else %}
    let slopes = vec2(select(dh, 0.0, given.later <= 0.0));
{% endif %}
{% for gate in range(GATES) %}
    store_of_product(gate_place(token(), row, {{ gate }}u, unit), slopes[{{ gate }}]);
{% endfor %}
}
{% include "sequence/step_product.wgsl" %}
