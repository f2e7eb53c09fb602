// A depthwise convolution over time, and its gradients. The timeline is the state's K - 1 inputs and then x, so
// y[t] is the sum of weight[j] * timeline[t + j]. An invocation owns V neighbouring channels of RUN steps, and slides
// a window of registers along them.
{% from "common/lanewise.wgsl" import lanewise %}
{% include "common/math.wgsl" %}
{% include "common/vector.wgsl" %}
{{ lanewise("silu", V) }}
{{ lanewise("silu_slope", V) }}
const PAST = {{ K - 1 }}u;

struct Place { sequence: u32, first: u32, channel: u32 }

fn place_of(item: u32) -> Place {
    let run = item / params.channels;
    return Place(run / params.runs, run % params.runs * {{ RUN }}u, item - run * params.channels);
}

fn in_x(place: Place, t: u32) -> u32 { return (place.sequence * params.tokens + t) * params.channels + place.channel; }
fn in_state(place: Place, t: u32) -> u32 { return (place.sequence * PAST + t) * params.channels + place.channel; }

// Zero outside it, where a step before the first has wrapped around.
fn timeline(place: Place, step: u32) -> Vec {
    var value = Vec();
    if (step - PAST < params.tokens) { value = load_x(in_x(place, step - PAST)); }
{% if state %}
    if (step < PAST) { value = load_state(in_state(place, step)); }
{% endif %}
    return value;
}

// The example that a step of the timeline is in.
fn example(place: Place, step: u32) -> i32 {
{% if examples %}
    if (params.tokens > 0u) { return load_examples(place.sequence * params.tokens + min(max(step, PAST) - PAST, params.tokens - 1u)); }
{% endif %}
    return 0;
}

{# A value that passes from one step to another only if both are in the same example. #}
{% macro within(value, one, other) %}{{ "select(Vec(), %s, %s == %s)" % (value, one, other) if examples else value }}{% endmacro %}

{% macro filter() %}
  {% for j in range(K) %}
    let w{{ j }} = Vec({% for i in range(V) %}load_weight((place.channel + {{ i }}u) * {{ K }}u + {{ j }}u), {% endfor %});
  {% endfor %}
    let offset = {{ "load_bias(place.channel)" if bias else "Vec()" }};
{% endmacro %}

// @kernel causal_conv
fn run(group: u32, lane: u32) {
    let item = (group * WORKGROUP + lane) * V;
    if (item >= params.count) { return; }
    let place = place_of(item);
{{ filter() }}
{% for step in range(RUN + K - 1) %}
    let x{{ step }} = timeline(place, place.first + {{ step }}u);
    let e{{ step }} = example(place, place.first + {{ step }}u);
{% endfor %}
{% for step in range(RUN) %}
    if (place.first + {{ step }}u < params.tokens) {
        let z = offset{% for j in range(K) %} + w{{ j }} * {{ within("x%d" % (step + j), "e%d" % (step + j), "e%d" % (step + K - 1)) }}{% endfor %};
        store_y(in_x(place, place.first + {{ step }}u), {{ "silu_of(z)" if SILU else "z" }});
    }
{% endfor %}
    if (place.first == 0u) {
        for (var t = 0u; t < PAST; t++) { store_last(in_state(place, t), timeline(place, params.tokens + t)); }
    }
}

// @kernel causal_conv_backward
// The runs cover the whole timeline. Each starts K - 1 steps early, to fill its window of gradients, and leaves its
// share of the weight's gradient, and then of the bias's, in `sums`.
fn run(group: u32, lane: u32) {
    let item = (group * WORKGROUP + lane) * V;
    if (item >= params.count) { return; }
    let place = place_of(item);
{{ filter() }}
    var inputs: array<Vec, {{ K }}>;
    var owners: array<i32, {{ K }}>;
    var slopes: array<Vec, {{ K }}>;
    var shares: array<Vec, {{ K + 1 }}>;
{% for j in range(1, K) %}
    inputs[{{ j }}] = timeline(place, place.first - PAST + {{ j - 1 }}u);
    owners[{{ j }}] = example(place, place.first - PAST + {{ j - 1 }}u);
{% endfor %}
    for (var turn = 0u; turn < min({{ RUN }}u, params.tokens + PAST - place.first) + PAST; turn++) {
        let t = place.first + turn - PAST;
{% for j in range(K - 1) %}
        inputs[{{ j }}] = inputs[{{ j + 1 }}];
        owners[{{ j }}] = owners[{{ j + 1 }}];
        slopes[{{ K - 1 - j }}] = slopes[{{ K - 2 - j }}];
{% endfor %}
        inputs[PAST] = timeline(place, t + PAST);
        owners[PAST] = example(place, t + PAST);
{% for j in range(K) %}
        let seen{{ j }} = {{ within("inputs[%d]" % j, "owners[%d]" % j, "owners[PAST]") }};
{% endfor %}
        slopes[0] = Vec();
        if (t < params.tokens) {
            slopes[0] = load_grad_y(in_x(place, t));
{% if SILU %}
            slopes[0] *= silu_slope_of(offset{% for j in range(K) %} + w{{ j }} * seen{{ j }}{% endfor %});
{% endif %}
        }
        if (turn < PAST) { continue; }
        var sum = Vec();
{% for j in range(K) %}
        shares[{{ j }}] += slopes[0] * seen{{ j }};
        sum += w{{ j }} * {{ within("slopes[%d]" % j, "owners[%d]" % (K - 1 - j), "owners[0]") }};
{% endfor %}
        shares[{{ K }}] += slopes[0];
        if (t >= params.tokens) { sum += load_grad_last(in_state(place, t - params.tokens)); }
        if (t < PAST) { store_of_state(in_state(place, t), sum); } else { store_of_x(in_x(place, t - PAST), sum); }
    }
{% for j in range(K + 1) %}
    store_sums((item / params.channels * {{ K + 1 }}u + {{ j }}u) * params.channels + place.channel, shares[{{ j }}]);
{% endfor %}
}
