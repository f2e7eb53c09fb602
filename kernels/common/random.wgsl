// Random bits as a pure function of a key and a counter: Threefry-2x32 with 20 rounds
// (Salmon et al., 2011). It needs no multiplication, which WGSL has only the low half of.

fn random_bits(key: vec2<u32>, counter: vec2<u32>) -> vec2<u32> {
    let keys = vec3(key, key.x ^ key.y ^ 0x1bd11bdau);
    var x = counter + key;
{% for block in range(1, 6) %}
  {% for turn in ((13, 15, 26, 6) if block % 2 else (17, 29, 16, 24)) %}
    x.x += x.y;
    x.y = ((x.y << {{ turn }}u) | (x.y >> {{ 32 - turn }}u)) ^ x.x;
  {% endfor %}
    x += vec2(keys[{{ block % 3 }}], keys[{{ (block + 1) % 3 }}] + {{ block }}u);
{% endfor %}
    return x;
}

// Strictly between 0 and 1.
fn open_unit(bits: u32) -> f32 { return (f32(bits >> 9u) + 0.5) / 8388608.0; }

// -log(u). Near 1 the builtin's error is absolute, so a series takes over.
fn exponential(u: f32) -> f32 {
    let d = 1.0 - u;
    return select(-log(u), d * (1.0 + d * (0.5 + d * (1.0 / 3.0 + d * (0.25 + d * 0.2)))), d < 0.05);
}
