// A GEMM's operand as a pack's function gives it. An invocation owns V neighbouring elements.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i < params.count) { store_result(i, load_input(i)); }
}
