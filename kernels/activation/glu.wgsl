// value * sigmoid(gate) for rows laid out [value | gate], and its gradient. An invocation owns V neighbouring outputs.
{% include "common/math.wgsl" %}
{% include "common/vector.wgsl" %}
{% from "common/lanewise.wgsl" import lanewise %}
{{ lanewise("sigmoid", V) }}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    let at = i + i / params.hidden * params.hidden;
    apply(i, at, load_input(at), load_input(at + params.hidden));
}

// @kernel glu
fn apply(i: u32, at: u32, value: Vec, gate: Vec) { store_result(i, value * sigmoid_of(gate)); }

// @kernel glu_backward
fn apply(i: u32, at: u32, value: Vec, gate: Vec) {
    let passed = load_grad(i) * sigmoid_of(gate);
    store_result(at, passed);
    store_result(at + params.hidden, passed * value * sigmoid_of(-gate));
}
