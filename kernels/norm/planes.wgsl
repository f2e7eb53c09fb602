// The last step of group and batch normalisation, and of their gradient. The input is [batch, channels, plane], and
// each `span` neighbouring elements share their statistics. An invocation owns V neighbouring elements.

fn statistic_of(i: u32) -> u32 { return i / params.span % params.statistics; }
fn channel_of(i: u32) -> u32 { return i / params.plane % params.channels; }

fn scale_of(i: u32) -> f32 { return load_scales(statistic_of(i)){{ " * load_weight(channel_of(i))" if weight else "" }}; }

// @kernel standardize
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let y = (load_input(i) - load_centres(statistic_of(i))) * scale_of(i);
    store_result(i, y{{ " + load_bias(channel_of(i))" if bias else "" }});
}

// @kernel standardize_backward
// `levels` and `alongs` are the means of grad * weight and of that times the centred input. Without them, the
// statistics were constants.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    var dx = load_grad(i) * scale_of(i);
{% if levels %}
    let at = statistic_of(i);
    let scale = load_scales(at);
    dx -= scale * (load_levels(at) + (load_input(i) - load_centres(at)) * scale * (scale * load_alongs(at)));
{% endif %}
    store_result(i, dx);
}
