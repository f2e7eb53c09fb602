// The negative log likelihood, for an input of [batch, classes, plane] and labels of [batch, plane].

fn weight_of(label: i32) -> f32 { return {{ "load_weight(u32(label))" if weight else "1.0" }}; }

// @kernel nll_terms
// An invocation owns a label.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let label = load_labels(i);
    var share = 0.0;
    var term = 0.0;
    if (label != params.ignore_index && check_index(label, params.classes)) {
        share = weight_of(label);
        term = -share * load_input((i / params.plane * params.classes + u32(label)) * params.plane + i % params.plane);
    }
    store_terms(i, term);
    store_shares(i, share);
}

// @kernel nll_slopes
// An invocation owns an element of the input's gradient.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let row = i / params.plane;
    let at = row / params.classes * params.plane + i % params.plane;
    let label = load_labels(at);
    var slope = 0.0;
    if (label != params.ignore_index && label == i32(row % params.classes)) { slope = -weight_of(label) * load_grad(at); }
    store_result(i, slope);
}
