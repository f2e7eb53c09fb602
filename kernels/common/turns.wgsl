// (cos, sin) of an angle given in turns of 2^32. The quadrant comes off exactly, in integers, and
// Taylor series do the rest: WGSL promises only 11 bits from its own sin and cos.

fn cos_sin(turns: u32) -> vec2<f32> {
    let quadrant = (turns + 0x20000000u) >> 30u;
    let x = f32(bitcast<i32>(turns - (quadrant << 30u))) * 1.4629180792671596e-9;
    let s = x * x;
    let near = vec2(
        1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0)))),
        x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0)))),
    );
    let turned = select(near, vec2(-near.y, near.x), (quadrant & 1u) != 0u);
    return select(turned, -turned, (quadrant & 2u) != 0u);
}
