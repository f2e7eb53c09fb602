// Softmax and log-softmax along one dimension, and their gradients. LANES invocations own a row, whose
// elements stand `inner` apart.
{% from "common/row.wgsl" import frame, each, hold, held, peak_and_mass with context %}
{% include "common/math.wgsl" %}
{{ frame() }}

fn row_start(index: u32) -> u32 { return index / params.inner * params.width * params.inner + index % params.inner; }

// @kernel softmax
{% set load = "load_input(start + column * params.inner)" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row_start(row.index);
{{ hold("values", load) }}
{{ peak_and_mass("values", load) }}
    let factor = {{ "select(log(mass), mass, is_nan(mass))" if LOG else "1.0 / mass" }};
{% call(item) each() %}
        let shifted = {{ held("values", load, item) }} - peak;
        store_result(start + column * params.inner, {{ "shifted - factor" if LOG else "exp(shifted) * factor" }});
{% endcall %}
}

// @kernel softmax_backward
{% set load_g, load_y = "load_grad(start + column * params.inner)", "load_output(start + column * params.inner)" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row_start(row.index);
{{ hold("grads", load_g) }}
{{ hold("outputs", load_y) }}
    var own = Vec();
{% call(item) each() %}
        own += {{ held("grads", load_g, item) }}{{ "" if LOG else " * " ~ held("outputs", load_y, item) }};
{% endcall %}
    let sum = row_sum(total(own), lane);
{% call(item) each() %}
        let g = {{ held("grads", load_g, item) }};
        let y = {{ held("outputs", load_y, item) }};
        store_result(start + column * params.inner, {{ "g - exp(y) * sum" if LOG else "y * (g - sum)" }});
{% endcall %}
}
