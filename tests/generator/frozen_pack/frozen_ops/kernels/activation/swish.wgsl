// x * sigmoid(k * x), and its derivative. Bindings, `params` and WORKGROUP come from the schema entries.
{% include "common/math.wgsl" %}

// @kernel swish
// A plain kernel does its own indexing. Here an invocation owns one element.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let x = load_x(i);
    store_y(i, x * sigmoid(params.k * x));
}

// @kernel swish_slope
// A map kernel computes one element. The runtime broadcasts, strides and vectorises.
fn apply() {
    let gate = sigmoid(params.k * x);
    slope = gate + params.k * x * gate * (1.0 - gate);
}
