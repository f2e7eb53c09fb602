// From the sum of squares of all gradients: their norm, and the factor that clips it to `max_norm`.
{% include "common/math.wgsl" %}

fn apply() {
    norm = sqrt(squares);
    factor = select(min(params.max_norm / (norm + 1e-6), 1.0), squares, is_nan(squares));
}
