// What the matrix units' operands are made from. Each kernel computes V neighbours in a row, as they are packed.
{% include "common/vector.wgsl" %}
{% include "units/pack.wgsl" %}

fn extent() -> vec2<u32> { return vec2(params.rows, params.columns); }

fn four(which: u32, row: u32, column: u32) -> vec4<f32> {
    return vec4({% for i in range(4 // V) %}value(which, row, {{ "min(column + %du, params.columns - 1u)" % i if i else "column" }}), {% endfor %});
}

// @kernel to_blocks
fn value(which: u32, row: u32, column: u32) -> Vec {
    let start = which / params.inner * params.outer_step + which % params.inner * params.inner_step;
    return params.alpha * load_input(start + row * params.row_step + column{{ " * params.column_step" if V == 1 else "" }});
}

// @kernel swiglu_blocks, swiglu_slope_blocks
{% include "common/math.wgsl" %}
{% from "common/lanewise.wgsl" import lanewise %}
{{ lanewise(ACTIVATION, V) }}

// @kernel swiglu_blocks
fn value(which: u32, row: u32, column: u32) -> Vec {
    let at = 2u * row * params.columns + column;
    return {{ ACTIVATION }}_of(load_x(at)) * load_x(at + params.columns);
}

// @kernel swiglu_slope_blocks
{{ lanewise(ACTIVATION ~ "_slope", V) }}

fn value(which: u32, row: u32, column: u32) -> Vec {
    let hidden = params.columns / 2u;
    let within = select(column, column - hidden, column >= hidden);
    let gate = load_x(row * params.columns + within);
    let up = load_x(row * params.columns + within + hidden);
    return load_grad(row * hidden + within) * select(up * {{ ACTIVATION }}_slope_of(gate), {{ ACTIVATION }}_of(gate), column >= hidden);
}

// @kernel cross_entropy_slope_blocks
{% include "loss/logits.wgsl" %}

fn value(which: u32, row: u32, column: u32) -> Vec {
    let label = load_labels(row);
    let stored = load_input(row * params.columns + column);
    let probability = exp(logit(stored) - load_statistics(2u * row) - load_statistics(2u * row + 1u));
    let wanted = (1.0 - params.label_smoothing) * one_hot(column, u32(label)) + params.label_smoothing / f32(params.columns);
    return select(through_cap(probability - wanted, stored) * load_grad(row * params.grad_step), Vec(0), label == params.ignore_index);
}

// @kernel gathered_blocks
{% include "experts/gathered.wgsl" %}

fn value(which: u32, row: u32, column: u32) -> Vec { return gathered(row, column); }
