// One stage of a sum over the middle axis of [outer, length, inner]: each `chunk` of the axis gives one
// output. Short chunks keep rounding small and loops under Mesa's cap; the host runs stages until one is left.
{% set scaled = " * params.scale" if result.scalar == "f32" else "" %}

// @kernel sum_rows
// With inner = 1, LANES invocations own a chunk.
{% from "common/row.wgsl" import frame, each, reducer with context %}
{{ frame() }}
{{ reducer("chunk_sum", "Add", "T") }}
alias Terms = {{ "vec4<T>" if V == 4 else "T" }};

fn run(group: u32, lane: u32) {
    var row = row_of(group, lane, params.count, params.chunk);
    let begin = row.index % params.chunks * params.chunk;
    row.end = min(row.end, params.length - begin);
    let start = row.index / params.chunks * params.length + begin;
    var own = Terms();
{% call(item) each() %}
        own += Terms(load_input(start + column));
{% endcall %}
    let sum = chunk_sum({{ "(own.x + own.y) + (own.z + own.w)" if V == 4 else "own" }}, lane);
    if (row.leads) { store_result(row.index, sum{{ scaled }}); }
}

// @kernel sum_columns
// PARTS invocations own V neighbouring outputs.
{% from "common/column.wgsl" import frame, each with context %}
{{ frame("result_t") }}

fn run(group: u32, lane: u32) {
    let item = item_of(group, lane);
    let piece = item / params.inner;
    let begin = piece % params.chunks * params.chunk;
    let end = select(0u, min(begin + params.chunk, params.length), item < params.count);
    let start = piece / params.chunks * params.length * params.inner + item % params.inner;
    var own = result_t();
{% call each("begin", "end") %}
        own += result_t(load_input(start + row * params.inner));
{% endcall %}
    let sum = column_sum(own, lane);
    if (leads(lane) && item < params.count) { store_result(item, sum{{ scaled }}); }
}
