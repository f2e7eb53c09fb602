// Moves between the places where a mask holds and a packed list of them. `ends` is the mask's running count, so an
// element that is picked is number ends - 1 in the list. An invocation owns one element of the mask.

// @kernel coordinates
// Lists each picked element's indices. `sizes` starts with the last dimension.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count || load_mask(i) == 0) { return; }
    let end = u32(load_ends(i)) * params.rank;
    var rest = i;
{% for d in range(8) %}
    if (params.rank == {{ d }}u) { return; }
    store_result(end - {{ d + 1 }}u, i32(rest % params.sizes_{{ d }}));
    rest /= params.sizes_{{ d }};
{% endfor %}
}

// @kernel pack
// Lists the picked elements. An invocation also zeroes one place of the list, if no element takes it.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i < params.count && load_mask(i) != 0 && u32(load_ends(i)) <= params.room) {
        store_result(u32(load_ends(i)) - 1u, load_input(i));
    }
    if (i < params.room && (params.count == 0u || i >= u32(load_ends(params.count - 1u)))) { store_result(i, result_t(0)); }
}

// @kernel unpack
// Replaces the picked elements with those of the list.
fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    var value = load_input(i);
    if (load_mask(i) != 0) {
        let end = u32(load_ends(i));
        if (end <= params.room) { value = load_source(end - 1u); } else { report_invalid(); }
    }
    store_result(i, value);
}
