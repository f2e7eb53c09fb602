// Writes rows of values over the rows that keys name. The target counts as [lines, rows, width], and has RANK dimensions
// with any strides, or is row-major if that is 0. An invocation owns V neighbouring values.
// With `places`, the keys are in stable order, and only the last of equal keys writes. Without, they write the same.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let column = i % params.width;
    let line = i / params.width / params.picks;
    var pick = i / params.width - line * params.picks;
    let at = line * params.key_step + pick;
    let key = load_keys(at);
    if (!check_index(key, params.rows)) { return; }
{% if places %}
    if (pick + 1u < params.picks && load_keys(at + 1u) == key) { return; }
    pick = u32(load_places(at));
{% endif %}
    var rest = (line * params.rows + u32(key)) * params.width + column;
    var place = 0u;
{% for d in range(RANK - 1, 0, -1) %}
    place += rest % params.sizes_{{ d }} * params.steps_{{ d }};
    rest /= params.sizes_{{ d }};
{% endfor %}
    place += rest{{ " * params.steps_0" if RANK }};
    store_input(place, load_values(line * params.line_step + pick * params.pick_step + column * params.column_step));
}
