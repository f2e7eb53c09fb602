// Layer normalisation of rows, and its input's gradient. LANES invocations own a row. The forward pass keeps each
// row's mean and 1 / deviation.
{% from "common/row.wgsl" import frame, each, hold, held, reducer with context %}
{% from "common/staging.wgsl" import staging with context %}
{{ frame() }}
{{ staging() }}

// @kernel layer_norm
fn channel_of(row: u32, column: u32) -> u32 { return column; }

// @kernel group_norm_rows
// A row is one group of one image.
fn channel_of(row: u32, column: u32) -> u32 { return (row % params.num_groups * params.width + column) / params.plane; }

// @kernel layer_norm, group_norm_rows
{% set load_x = "load_input(start + column)" %}
{{ reducer("row_sums", "Add", "vec2<f32>") }}

fn run(group: u32, lane: u32) {
    let row = row_of(group, lane, params.rows, params.width);
    let start = row.index * params.width;
{{ hold("values", load_x) }}
    var own = Vec();
{% call(item) each() %}
        own += {{ held("values", load_x, item) }};
{% endcall %}
    // A sum of large numbers rounds, so the second pass also measures how far the first mean is off.
    let rough = row_sum(total(own), lane) / f32(params.width);
    own = Vec();
    var squares = Vec();
{% call(item) each() %}
        let x = {{ held("values", load_x, item) }} - rough;
        own += x;
        squares += x * x;
{% endcall %}
    let moments = row_sums(vec2(total(own), total(squares)), lane) / f32(params.width);
    let centre = rough + moments.x;
    let scale = inverseSqrt(abs(moments.y - moments.x * moments.x) + params.eps);
    if (row.leads) {
        store_centres(row.index, centre);
        store_scales(row.index, scale);
    }
{% call(item) each() %}
        let channel = channel_of(row.index, column);
        let y = ({{ held("values", load_x, item) }} - centre) * scale;
        write_result(group, start + column, y{{ " * load_weight(channel)" if weight else "" }}{{ " + load_bias(channel)" if bias else "" }});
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
{{ hold("values", load_y) }}
{{ hold("grads", load_g) }}
    var own_level = Vec();
    var own_along = Vec();
{% call(item) each() %}
        let g = {{ held("grads", load_g, item) }};
        own_level += g;
        own_along += g * {{ held("values", load_y, item) }};
{% endcall %}
    let level = row_sum(total(own_level), lane) / f32(params.width);
    let along = row_sum(total(own_along), lane) / f32(params.width);
{% call(item) each() %}
        let dx = ({{ held("grads", load_g, item) }} - level - {{ held("values", load_y, item) }} * along) * scale;
        write_result(group, start + column, dx{{ " + load_addend(start + column)" if addend else "" }});
{% endcall %}
    finish(group, lane);
}
