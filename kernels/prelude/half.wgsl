// 16-bit floats to and from their bits. Rounding is to nearest, ties to even, and is done on the bits
// because WGSL leaves pack2x16float's rounding and overflow to the adapter.

fn unpack_float16(word: u32) -> vec2<f32> { return unpack2x16float(word); }

fn unpack_bfloat16(word: u32) -> vec2<f32> { return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u)); }

fn round_bfloat16(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
}

fn round_float16(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    let size = bits & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 16777216.0));
    let finite = select(normal, subnormal, size < 0x38800000u);
    return ((bits >> 16u) & 0x8000u) | select(finite, 0x7e00u, size > 0x7f800000u);
}
