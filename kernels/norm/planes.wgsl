// The last step of group and batch normalisation, and of their gradient. The input is [batch, channels, plane], and each
// `members` neighbouring channels share their statistics. With EACH, each sample has its own.
{% include "common/flat.wgsl" %}

fn channel_of(i: u32) -> u32 { return i / params.plane % params.channels; }

fn statistic_of(i: u32) -> u32 {
    return {{ "i / params.plane / params.members" if EACH else "channel_of(i)" ~ (" / params.members" if GROUPED else "") }};
}

fn scale_of(i: u32) -> f32 { return load_scales(statistic_of(i)){{ " * load_weight(channel_of(i))" if weight else "" }}; }

// @kernel standardize
fn value_at(i: u32) -> result_t {
    return (load_input(i) - load_centres(statistic_of(i))) * scale_of(i){{ " + load_bias(channel_of(i))" if bias else "" }};
}

// @kernel standardize_backward
// `levels` and `alongs` are the sums of grad and of grad times the centred input; in a group of several channels, each
// times its weight. Without them, the statistics were constants.
fn value_at(i: u32) -> result_t {
    var dx = load_grad(i) * scale_of(i);
{% if levels %}
    let at = statistic_of(i);
    let scale = load_scales(at);
    let factor = params.share * {{ "scale" if GROUPED else "scale_of(i)" }};
    dx -= factor * (load_levels(at) + (load_input(i) - load_centres(at)) * scale * (scale * load_alongs(at)));
{% endif %}
    return dx;
}
