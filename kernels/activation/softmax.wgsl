// Softmax and log-softmax along one dimension, and their gradients. A row's elements stand `inner` apart.
{% from "common/row.wgsl" import held with context %}
{% from "common/items.wgsl" import in_registers, in_round, rounds with context %}
{% from "common/team.wgsl" import frame, each, peak_and_mass, storing, summed with context %}
{% from "common/staging.wgsl" import staging, along_dim with context %}
{% include "common/math.wgsl" %}
{{ staging() }}
{{ along_dim() }}

// @kernel softmax
{% set load = "load_input(start + column * spacing())" %}
{# Saving the second exponential measures faster for the longest lines, and a little slower for the rest. #}
{% set keep_weights = (OVERLAP or ROUND) and not LOG %}
{% macro from_value(item) %}
        let shifted = {{ held("values", load, item) }} - peak;
        write_result(group, start + column * spacing(), {{ "shifted - factor" if LOG else "exp(shifted) * factor" }});
{% endmacro %}
{{ frame("peak") }}

fn run(group: u32, lane: u32) {
    let row = share_of(group, lane);
    let start = line_start(row.index);
{{ peak_and_mass(load, keep_weights=keep_weights) }}
    let factor = {{ "select(log(mass), mass, is_nan(mass))" if LOG else "1.0 / mass" }};
{% if keep_weights %}
    let own_factor = exp(held_peak - peak) * factor;
  {% call storing() %}
    {% call rounds({"values": load}, true) %}{% call(item) in_round() %}{{ from_value(item) }}{% endcall %}{% endcall %}
    {% call(item) in_registers(true) %}
        write_result(group, start + column * spacing(), values[{{ item }}] * own_factor);
    {% endcall %}
  {% endcall %}
{% else %}
  {% call(item) each({"values": load}) %}{{ from_value(item) }}{% endcall %}
{% endif %}
    finish(group, lane);
}

// @kernel softmax_backward
{% set load_g, load_y = "load_grad(start + column * spacing())", "load_output(start + column * spacing())" %}
{{ frame("sum") }}

fn run(group: u32, lane: u32) {
    let row = share_of(group, lane);
    let start = line_start(row.index);
{% set holds = {"grads": load_g, "outputs": load_y} %}
{% call(item) summed("sum", holds) %}
        own += {{ held("grads", load_g, item) }}{{ "" if LOG else " * " ~ held("outputs", load_y, item) }};
{% endcall %}
{% call(item) each(holds) %}
        let g = {{ held("grads", load_g, item) }};
        let y = {{ held("outputs", load_y, item) }};
        write_result(group, start + column * spacing(), {{ "g - exp(y) * sum" if LOG else "y * (g - sum)" }});
{% endcall %}
    finish(group, lane);
}
