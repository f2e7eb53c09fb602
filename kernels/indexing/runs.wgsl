// Each index as many times as it is to be repeated. An invocation checks one of the repeats, and owns one output.
{% include "indexing/search.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i < params.length && load_repeats(i) < 0) { report_invalid(); }
    if (i == 0u && (params.length == 0u || load_ends(params.length - 1u) != i32(params.count))) { report_invalid(); }
    if (i < params.count) { store_result(i, run_at(i32(i), 0u, max(params.length, 1u))); }
}
