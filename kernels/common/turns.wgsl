// Cosine and sine. Whole quadrants come off exactly, in integers, and Taylor series do the rest: WGSL
// promises only 11 bits from its own sin and cos, and nothing past one turn.

// (cos, sin) for |x| up to pi / 4.
fn cos_sin_near_zero(x: f32) -> vec2<f32> {
    let s = x * x;
    return vec2(
        1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0)))),
        x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0)))),
    );
}

// (cos, sin) of an angle given in turns of 2^32.
fn cos_sin(turns: u32) -> vec2<f32> {
    let quadrant = (turns + 0x20000000u) >> 30u;
    let near = cos_sin_near_zero(f32(bitcast<i32>(turns - (quadrant << 30u))) * 1.4629180792671596e-9);
    let turned = select(near, vec2(-near.y, near.x), (quadrant & 1u) != 0u);
    return select(turned, -turned, (quadrant & 2u) != 0u);
}

// `count` times a 64-bit fraction of a turn. Whole turns fall away as the integer product wraps.
fn turns_of(count: u32, high: u32, low: u32) -> u32 { return count * high + u32(f32(count) * (f32(low) / 4294967296.0)); }
