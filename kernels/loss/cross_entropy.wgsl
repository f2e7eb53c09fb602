// Cross entropy of each row of logits against one class, and its gradient. A row's logits stand `inner` apart. The forward
// pass keeps each row's maximum and log-sum apart: added together, large logits would round the log-sum away.

// @kernel cross_entropy_rows, cross_entropy_backward
fn spacing() -> u32 { return {{ "params.inner" if SPACED else "1u" }}; }
{% include "loss/logits.wgsl" %}

// @kernel cross_entropy_rows
{% from "common/line.wgsl" import frame, peak_and_mass with context %}
{% include "common/math.wgsl" %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index / spacing() * params.width * spacing() + row.index % spacing();
{{ peak_and_mass("logit(load_input(start + column * spacing()))") }}
{% if SMOOTH %}
    let sum = row_sum(own_sum, lane);
{% endif %}
    if (!row.leads) { return; }
    let log_mass = select(log(mass), mass, is_nan(mass));
{% if statistics %}
    store_statistics(2u * row.index, peak);
    store_statistics(2u * row.index + 1u, log_mass);
{% endif %}
    let label = load_labels(row.index);
    var loss = 0.0;
    if (label != params.ignore_index && check_index(label, params.width)) {
        loss = log_mass - (part(logit(load_input(start + u32(label) / V * V * spacing())), u32(label) % V) - peak);
{% if SMOOTH %}
        loss = (1.0 - params.label_smoothing) * loss + params.label_smoothing * (log_mass - (sum / f32(params.width) - peak));
{% endif %}
    }
    store_losses(row.index, loss);
}

// @kernel cross_entropy_backward
{% include "common/vector.wgsl" %}
{% include "common/flat.wgsl" %}

fn value_at(i: u32) -> Vec {
    let outer = i / spacing() / params.width;
    let row = outer * spacing() + i % spacing();
    let label = load_labels(row);
    let stored = load_input(i);
    let probability = exp(logit(stored) - load_statistics(2u * row) - load_statistics(2u * row + 1u));
    let wanted = (1.0 - params.label_smoothing) * one_hot(i / spacing() - outer * params.width, u32(label))
        + params.label_smoothing / f32(params.width);
    let slope = through_cap(probability - wanted, stored) * load_grad(row * params.grad_step);
    return select(slope, Vec(), label == params.ignore_index);
}

// @kernel counted_targets
fn apply() { result = f32(labels != params.ignore_index); }
