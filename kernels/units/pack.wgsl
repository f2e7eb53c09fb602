// Writes matrices as the operands of the matrix units: blocks of 32 x 32 float16, each with a float32 scale. The scale is
// the power of two that brings the block's largest finite value into [2^13, 2^14), or 0 for a block of zeros.
//
// Blocks follow each other by rows. In a block, rows r and r + 16 stand side by side, so that eight pieces of 16 bytes
// are one cache line here and one row of workgroup memory in the products. Past a matrix's edge there are zeros.
//
// 32 invocations own a block. The including kernel defines `extent()`, the rows and columns of a matrix, and
// `four(matrix, row, column)`, four neighbours in a row, so any format or function of other tensors can be an operand.
var<workgroup> largest_found: array<u32, WORKGROUP>;

fn finite_size(x: vec4<f32>) -> vec4<u32> {
    let size = bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
    return select(vec4(0u), size, size < vec4(0x7f800000u));
}

fn run(group: u32, lane: u32) {
    let size = extent();
    let grid = (size + 31u) / 32u;
    let wanted = group * (WORKGROUP / 32u) + lane / 32u;
    let block = min(wanted, params.count - 1u);
    let which = block / (grid.x * grid.y);
    let row = block / grid.y % grid.x * 32u + lane / 8u % 4u + lane / 4u % 2u * 16u;
    let column = block % grid.y * 32u + lane % 4u * 8u;
    // With no test between them, the loads are all in flight together.
{% for i in range(8) %}
    var x{{ i }} = four(which, min(row + {{ i // 2 * 4 }}u, size.x - 1u), min(column + {{ i % 2 * 4 }}u, (size.y - 1u) & ~3u));
{% endfor %}
    var own = vec4(0u);
{% for i in range(8) %}
    let width{{ i }} = select(0u, size.y, row + {{ i // 2 * 4 }}u < size.x);
    x{{ i }} = select(vec4<f32>(), x{{ i }}, column + {{ i % 2 * 4 }}u + vec4(0u, 1u, 2u, 3u) < vec4(width{{ i }}));
    own = max(own, finite_size(x{{ i }}));
{% endfor %}
    largest_found[lane] = max(max(own.x, own.y), max(own.z, own.w));
    workgroupBarrier();
    if (wanted != block) { return; }
    var peak = 0u;
{% for other in range(32) %}
    peak = max(peak, largest_found[lane / 32u * 32u + {{ other }}u]);
{% endfor %}
    let exponent = max(peak >> 23u, 14u) - 13u;
    let inverse = bitcast<f32>((254u - exponent) << 23u);
    if (lane % 32u == 0u) { store_scales(block, select(bitcast<f32>(exponent << 23u), 0.0, peak == 0u)); }
{% for i in range(4) %}
    store_blocks(block * 1024u + (lane % 32u + {{ 32 * i }}u) * 8u, vec4(
  {% for part in ("%d.xy" % (2 * i), "%d.zw" % (2 * i), "%d.xy" % (2 * i + 1), "%d.zw" % (2 * i + 1)) %}
        pack2x16float(x{{ part }} * inverse),
  {% endfor %}
    ));
{% endfor %}
}
