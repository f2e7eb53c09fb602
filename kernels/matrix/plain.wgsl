// C = A B for small products on software adapters, where the other kernels take far longer to compile than to run.
// An invocation owns one element.
{% include "matrix/epilogue.wgsl" %}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.batches * params.m * params.n) { return; }
    let batch = i / (params.m * params.n);
    let row = i / params.n % params.m;
    let a_start = batch * params.a_batch + row * params.a_line;
    let b_start = batch * params.b_batch + i % params.n * params.b_line;
    var sum = 0.0;
    for (var k = 0u; k < params.k; k++) { sum += load_a(a_start + k * params.a_k) * load_b(b_start + k * params.b_k); }
    finish(batch, row, i % params.n, sum);
}
