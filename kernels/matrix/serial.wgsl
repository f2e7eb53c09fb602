// C = A B for software adapters, where a barrier costs more than hundreds of loads. An invocation owns
// an 8 x 8 tile of one batch and one split of k, in registers, and shares nothing. Larger tiles run
// faster but take seconds longer to compile.
{% from "matrix/operand.wgsl" import four %}
{% if GROUPED is not defined %}
{% include "matrix/epilogue.wgsl" %}
{{ four(a, "params.m", A_ALONG_K) }}
{{ four(b, "params.n", B_ALONG_K) }}
{% endif %}

fn run(group: u32, lane: u32) {
{% if GROUPED is defined %}
    check_offsets(group, lane);
    if (group * WORKGROUP + lane >= params.tiles) { return; }
    let tile = tile_of(group * WORKGROUP + lane, 8u, 8u);
    if (tile.row >= tile.row_end) { return; }
    let slice = tile.group;
    let row = tile.row;
    let column = tile.column;
    let a_start = 0u;
    let b_start = matrix_of(tile) * params.b_batch;
    let begin = tile.begin;
    let end = tile.end;
{% else %}
    let rows = (params.m + 7u) / 8u;
    let columns = (params.n + 7u) / 8u;
    let tile = group * WORKGROUP + lane;
    if (tile >= params.tiles) { return; }
    let slice = tile / (rows * columns);
    let row = tile / columns % rows * 8u;
    let column = tile % columns * 8u;
    let a_start = slice % params.batches * params.a_batch;
    let b_start = slice % params.batches * params.b_batch;
    let begin = slice / params.batches * params.chunk;
    let end = min(begin + params.chunk, params.k);
{% endif %}
    var sums: array<vec4<f32>, 16>;
    for (var k = begin; k < end; k += 4u) {
{% for x, along_k, origin in (("a", A_ALONG_K, "row"), ("b", B_ALONG_K, "column")) %}
  {% for half in range(2) %}
        // Column i of this 4 x 4 block holds four lines at k + i.
        let {{ x }}{{ half }} = {{ "transpose" if along_k else "" }}(mat4x4(
    {% for i in range(4) %}
            {{ x }}_four({{ x }}_start, {{ origin }} + {{ 4 * half + (i if along_k else 0) }}u, k + {{ 0 if along_k else i }}u, end),
    {% endfor %}
        ));
  {% endfor %}
{% endfor %}
{% for i in range(8) %}
  {% for j in range(2) %}
        sums[{{ 2 * i + j }}] += {% for k in range(4) %}a{{ i // 4 }}[{{ k }}][{{ i % 4 }}] * b{{ j }}[{{ k }}]{{ ";" if loop.last else " + " }}{% endfor %}

  {% endfor %}
{% endfor %}
    }
    for (var i = 0u; i < 16u; i++) { finish_four(slice, row + i / 2u, column + i % 2u * 4u, sums[i]); }
}
