{# The frame of a kernel that keeps a vector of D floats in registers and takes its dot products in a loop, with no
   barriers. LANES invocations share it: 1, or 4 of one subgroup, which is as few as a subgroup may have. Import it
   `with context`; it reads the constants V and LANES. #}

{% macro frame() %}
{% include "common/vector.wgsl" %}

// Which vector an invocation works on, and its part of it. Past the last vector, it repeats that and must not store.
struct Share { index: u32, part: u32, real: bool, leads: bool }

fn share_of(group: u32, lane: u32, count: u32) -> Share {
    let item = group * WORKGROUP + {{ "subgroup_index * subgroup_size + subgroup_lane" if LANES > 1 else "lane" }};
    let index = item / {{ LANES }}u;
    return Share(min(index, count - 1u), item % {{ LANES }}u, index < count, index < count && item % {{ LANES }}u == 0u);
}

fn whole(parts: Vec) -> f32 {
    var sum = total(parts);
{% for bit in (1, 2) if bit < LANES %}
    sum += subgroupShuffleXor(sum, {{ bit }}u);
{% endfor %}
    return sum;
}
{% endmacro %}

{% macro vector(D) %}array<Vec, {{ [(D + LANES * V - 1) // (LANES * V), 1] | max }}>{% endmacro %}

{# Runs the caller's body for each `column` of the invocation's `share`. It is passed the item's number. #}
{% macro each(D) %}
  {% for first in range(0, D, LANES * V) %}
    { let column = share.part * V + {{ first }}u; {{ "if (column < %du) " % D if first + LANES * V > D else "" }}{
{{ caller(loop.index0) }}    } }
  {% endfor %}
{% endmacro %}
