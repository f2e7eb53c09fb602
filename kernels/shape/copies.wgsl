// Row-major copies that a map does badly.

// @kernel transposing_copy
// The input is [batch, rows, columns] and runs along its rows. An invocation owns a 4 x 4 block, and a workgroup
// 16 x 16 blocks, so that loads and stores both come in long runs.
fn run(group: u32, lane: u32) {
    let across = (params.columns + 63u) / 64u;
    let down = (params.rows + 63u) / 64u;
    let batch = group / (across * down);
    let row = (group / across % down * 16u + lane / 64u * 4u + lane / 8u % 4u) * 4u;
    let column = (group % across * 16u + lane / 32u % 2u * 8u + lane % 8u) * 4u;
    if (row >= params.rows || column >= params.columns) { return; }
{% for i in range(4) %}
    let x{{ i }} = load_input(batch * params.batch_step + (column + {{ i }}u) * params.column_step + row);
{% endfor %}
{% for i in range(4) %}
    store_result((batch * params.rows + row + {{ i }}u) * params.columns + column, vec4(x0[{{ i }}], x1[{{ i }}], x2[{{ i }}], x3[{{ i }}]));
{% endfor %}
}

// @kernel gathering_copy
// The input has six dimensions and any strides. An invocation owns four runs of four outputs, which share the set-up
// of its divisions. It divides to find a run's first element, and counts on from there.
fn run(group: u32, lane: u32) {
    let first = (group * 4u * WORKGROUP + lane) * 4u;
    for (var i = first; i < min(first + 16u * WORKGROUP, params.count); i += 4u * WORKGROUP) {
        var rest = i;
        var place = 0u;
{% for d in range(5, 0, -1) %}
        let above_{{ d }} = rest / params.size_{{ d }};
        var at_{{ d }} = rest - above_{{ d }} * params.size_{{ d }};
        place += at_{{ d }} * params.step_{{ d }};
        rest = above_{{ d }};
{% endfor %}
        place += rest * params.step_0;
        var places = vec4(place);
{% for part in (1, 2, 3) %}
  {% for d in range(5, 0, -1) %}
        at_{{ d }}++;
        place += params.step_{{ d }};
        if (at_{{ d }} == params.size_{{ d }}) {
            at_{{ d }} = 0u;
            place -= params.size_{{ d }} * params.step_{{ d }};
  {% endfor %}
        place += params.step_0;
        } } } } }
        places[{{ part }}] = place;
{% endfor %}
        store_result(i, vec4({% for part in range(4) %}load_input(places[{{ part }}]), {% endfor %}));
    }
}

// @kernel join
// Up to four tensors of `rows` rows, side by side. An invocation owns V neighbouring outputs.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    let row = i / params.width;
    var column = i - row * params.width;
{% for n in range(tensors | length) %}
    if (column < params.widths_{{ n }}) {
        store_result(i, result_t(load_tensors_{{ n }}(row * params.widths_{{ n }} + column)));
        return;
    }
    column -= params.widths_{{ n }};
{% endfor %}
}
