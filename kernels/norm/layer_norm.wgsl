// Layer, group and batch normalisation of rows, and the first one's gradient. The forward pass keeps each row's mean and
// 1 / deviation.
{% from "common/row.wgsl" import held with context %}
{% from "common/line.wgsl" import frame, each, moments, summed with context %}
{% from "common/staging.wgsl" import staging with context %}
{{ frame() }}
{{ staging() }}

// @kernel layer_norm
fn channel_of(row: u32, first: u32, column: u32) -> u32 { return column; }

// @kernel layer_norm, group_norm_rows
fn place_of(row: u32, first: u32, column: u32) -> u32 { return row * params.width + column; }

// @kernel group_norm_rows, batch_norm_rows
// The number of elements in one channel of one image.
// A GPU divides by a constant several times faster. A kernel that loops serves every size, and compiles once.
fn plane() -> u32 { return {{ "%du" % PLANE if PLANE else "params.plane" }}; }

// column / plane(). An item's distance from `first` is a constant too, so all of a lane's items share one division.
fn plane_of(first: u32, column: u32) -> u32 {
    let ahead = column - first;
    return first / plane() + ahead / plane() + u32(first % plane() >= plane() - ahead % plane());
}

// @kernel group_norm_rows
// A row is one group of one image.
fn channel_of(row: u32, first: u32, column: u32) -> u32 { return row % params.num_groups * params.members + plane_of(first, column); }

// @kernel batch_norm_rows
// A row is one channel of all the images.
fn place_of(row: u32, first: u32, column: u32) -> u32 { return (row + plane_of(first, column) * (params.rows - 1u)) * plane() + column; }
fn channel_of(row: u32, first: u32, column: u32) -> u32 { return row; }

// @kernel layer_norm, group_norm_rows, batch_norm_rows
{% set load_x = "load_input(place_of(row.index, first, column))" %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
{{ moments(load_x) }}
    let scale = inverseSqrt(variance + params.eps);
    if (row.leads) {
        {{ "store_centres(row.index, centre);" if centres else "" }}
        {{ "store_scales(row.index, scale);" if scales else "" }}
        {{ "store_variances(row.index, variance);" if variances else "" }}
    }
{% call(item) each() %}
        let channel = channel_of(row.index, first, column);
        let y = ({{ held("values", load_x, item) }} - centre) * scale;
        write_result(group, place_of(row.index, first, column), y{{ " * load_weight(channel)" if weight else "" }}{{ " + load_bias(channel)" if bias else "" }});
{% endcall %}
    finish(group, lane);
}

// @kernel layer_norm_grad_input
// `addend` is the gradient that the input already has.
{% set load_y = "((load_input(start + column) - centre) * scale)" %}
{% set load_g = "load_grad(start + column)" ~ (" * load_weight(column)" if weight else "") %}
fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
    let centre = load_centres(row.index);
    let scale = load_scales(row.index);
{% set holds = {"values": load_y, "grads": load_g} %}
{% call(item) summed("sums", holds, both=true) %}
        let g = {{ held("grads", load_g, item) }};
        own += g;
        also += g * {{ held("values", load_y, item) }};
{% endcall %}
    let level = sums.x / f32(params.width);
    let along = sums.y / f32(params.width);
{% call(item) each() %}
        let dx = ({{ held("grads", load_g, item) }} - level - {{ held("values", load_y, item) }} * along) * scale;
        write_result(group, start + column, dx{{ " + load_addend(start + column)" if addend else "" }});
{% endcall %}
    finish(group, lane);
}
