{# What every matrix product does with a finished sum. With split-K, the kernel is given no bias or
   addend and writes one slice of partial sums for each split, and `gemm_finish` does the rest. #}

fn finish(slice: u32, row: u32, column: u32, sum: result_t) {
    let at = (slice * params.m + row) * params.n + column;
    var value = params.alpha * sum;
{% if bias %}
    value += load_bias(column);
{% endif %}
{% if addend %}
    value += load_addend(at);
{% endif %}
    store_result(at, value);
}
{% include "matrix/edge.wgsl" %}
