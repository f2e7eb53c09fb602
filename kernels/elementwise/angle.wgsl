// atan2(y, x), of which WGSL promises only 11 bits, and nothing on the axes. It comes after functions.wgsl.
// Symmetry brings the tangent within tan(pi / 8) of zero, where Taylor's series does the rest.
fn angle_of(y: f32, x: f32) -> f32 {
    const EIGHTH_TURN = 0.7853981633974483;
    let low = min(abs(x), abs(y));
    let high = max(abs(x), abs(y));
    let slope = select(low / high, f32(high != 0.0), low == high);
    let steep = slope > 0.41421356;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), steep);
    let s = t * t;
    let tail = 1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0 - s * (1.0 / 15.0 - s / 17.0)));
    var angle = select(0.0, EIGHTH_TURN, steep) + t * (1.0 - s * (1.0 / 3.0 - s * (0.2 - s * (1.0 / 7.0 - s * tail))));
    angle = select(angle, 2.0 * EIGHTH_TURN - angle, abs(y) > abs(x));
    angle = select(angle, 4.0 * EIGHTH_TURN - angle, bitcast<i32>(x) < 0);
    return or_nan(x, or_nan(y, with_sign_of(y, angle)));
}
