// Puts the first states, or zeros, on the tape of sequence/recurrence.wgsl. An invocation owns an element of each.

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    store_tape(params.slot * params.count + i, {{ "load_h(i)" if h else "0.0" }});
{% if STATES == 2 %}
    store_tape((params.slots + params.slot) * params.count + i, {{ "load_c(i)" if c else "0.0" }});
{% endif %}
}
