{# A stored logit as the loss takes it, and the slope of that: with SOFTCAP, softcap * tanh(x / softcap). #}
{% if SOFTCAP %}
fn squashed(x: Vec) -> Vec {
    let fading = exp(abs(x) * (-2.0 / params.softcap));
    return sign(x) * (1.0 - fading) / (1.0 + fading);
}
fn logit(x: Vec) -> Vec { return params.softcap * squashed(x); }
fn through_cap(slope: Vec, x: Vec) -> Vec { return slope * (1.0 - squashed(x) * squashed(x)); }
{% else %}
fn logit(x: Vec) -> Vec { return x; }
fn through_cap(slope: Vec, x: Vec) -> Vec { return slope; }
{% endif %}
