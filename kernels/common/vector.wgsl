// Lets one body serve both vector widths. The including kernel has a constant V, 1 or 4.

const V = {{ V }}u;
{% if V == 4 %}
alias Vec = vec4<f32>;
fn part(v: Vec, i: u32) -> f32 { return v[i]; }
fn total(v: Vec) -> f32 { return (v.x + v.y) + (v.z + v.w); }
fn largest(v: Vec) -> f32 { return max(max(v.x, v.y), max(v.z, v.w)); }
// 1 in the place of element `wanted`, in the vector that starts at element `first`.
fn one_hot(first: u32, wanted: u32) -> Vec { return Vec(vec4(first) + vec4(0u, 1u, 2u, 3u) == vec4(wanted)); }
{% else %}
alias Vec = f32;
fn part(v: Vec, i: u32) -> f32 { return v; }
fn total(v: Vec) -> f32 { return v; }
fn largest(v: Vec) -> f32 { return v; }
fn one_hot(first: u32, wanted: u32) -> Vec { return f32(first == wanted); }
{% endif %}
