// x / (1 + |x|), and its gradient.

// @kernel softsign
fn apply() { y = x / (1.0 + abs(x)); }

// @kernel softsign_backward
fn apply() {
    let d = 1.0 + abs(x);
    grad_x = grad / (d * d);
}
