// activation(gate) * up for rows laid out [gate | up], and its gradient. An invocation owns V
// neighbouring outputs.
{% include "common/math.wgsl" %}
{% include "common/vector.wgsl" %}
{% from "common/lanewise.wgsl" import lanewise %}
{{ lanewise(ACTIVATION, V) }}

fn gate_index(i: u32) -> u32 { return i + i / params.hidden * params.hidden; }

// @kernel swiglu
fn limited(x: f32) -> f32 { return clamp_keeping_nan(x, -params.limit, params.limit); }
{{ lanewise("limited", V) }}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    let at = gate_index(i);
    let gate = load_x(at);
    let product = {{ ACTIVATION }}_of(gate) * load_x(at + params.hidden);
    store_y(i, {{ "limited_of(product)" if LIMITED else "product" }});
}

// @kernel swiglu_backward
{{ lanewise(ACTIVATION ~ "_slope", V) }}

fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * V;
    if (i >= params.count) { return; }
    let at = gate_index(i);
    let gate = load_x(at);
    let up = load_x(at + params.hidden);
    let activated = {{ ACTIVATION }}_of(gate);
    var upstream = load_grad(i);
{% if LIMITED %}
    upstream = select(upstream, Vec(), abs(activated * up) > Vec(params.limit));
{% endif %}
    store_grad_x(at, upstream * up * {{ ACTIVATION }}_slope_of(gate));
    store_grad_x(at + params.hidden, upstream * activated);
}
