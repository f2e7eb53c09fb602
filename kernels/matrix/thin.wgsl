// C = A B where A has only M rows, as in decoding, so the time is that of reading B once; and the last step of split-K.
{% include "matrix/epilogue.wgsl" %}

// @kernel gemv_along_k
// B is contiguous along k. LANES invocations own a column of C.
{% from "common/row.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    var row = row_of(group, lane, params.count, params.chunk);
    let slice = row.index / params.n;
    let begin = slice / params.batches * params.chunk;
    row.end = min(row.end, params.k - begin);
    let a_start = slice % params.batches * params.a_batch;
    let b_start = slice % params.batches * params.b_batch + row.index % params.n * params.b_line;
    var sums: array<Vec, {{ M }}>;
{% call(item) each() %}
        let weights = load_b(b_start + (begin + column) * params.b_k);
  {% for i in range(M) %}
        sums[{{ i }}] += load_a(a_start + {{ i }}u * params.a_line + (begin + column) * params.a_k) * weights;
  {% endfor %}
{% endcall %}
{% for i in range(M) %}
    let sum{{ i }} = row_sum(total(sums[{{ i }}]), lane);
    if (row.leads) { finish(slice, {{ i }}u, row.index % params.n, sum{{ i }}); }
{% endfor %}
}

// @kernel gemv_along_n
// B is contiguous along its rows. PARTS invocations own V neighbouring columns of C.
{% from "common/column.wgsl" import frame, each with context %}
{{ frame() }}

fn run(group: u32, lane: u32) {
    let item = item_of(group, lane);
    let slice = item / params.n;
    let begin = slice / params.batches * params.chunk;
    let end = select(0u, min(begin + params.chunk, params.k), item < params.count);
    let a_start = slice % params.batches * params.a_batch;
    let b_start = slice % params.batches * params.b_batch + item % params.n * params.b_line;
    var sums: array<Vec, {{ M }}>;
{% call each("begin", "end") %}
        let weights = load_b(b_start + row * params.b_k);
  {% for i in range(M) %}
        sums[{{ i }}] += load_a(a_start + {{ i }}u * params.a_line + row * params.a_k) * weights;
  {% endfor %}
{% endcall %}
{% for i in range(M) %}
    let sum{{ i }} = column_sum(sums[{{ i }}], lane);
    if (leads(lane) && item < params.count) { finish(slice, {{ i }}u, item % params.n, sum{{ i }}); }
{% endfor %}
}

// @kernel gemm_finish
// An invocation owns V neighbouring elements of C, and adds their partial sums in order.
fn run(group: u32, lane: u32) {
    let i = (group * WORKGROUP + lane) * {{ V }}u;
    if (i >= params.count) { return; }
    var sum = result_t();
    for (var split = 0u; split < params.splits; split++) { sum += load_partial(split * params.count + i); }
    finish(0u, i / params.n, i % params.n, sum);
}
