// A row of `classes` for each input. An invocation owns one output.

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    let hot = load_input(i / params.classes);
    store_result(i, i32(check_index(hot, params.classes) && u32(hot) == i % params.classes));
}
