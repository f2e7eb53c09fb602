// The launch's invocations share out the checking of `offsets`.
fn check_offsets(group: u32, lane: u32) {
    for (var i = group * WORKGROUP + lane; i < params.num_groups; i += params.groups * WORKGROUP) {
        let end = u32(load_offsets(i));
        if (end > params.rows || end < start_of(i)) { report_invalid(); }
    }
}
