// Padding with a tensor's own elements. The unpadded tensor is [outer, *extents] and the padded one [outer, *sizes].
// Along each axis, place p of the second is place p - before of the first, which is mirrored, wrapped or else clamped
// if it lies outside. A flip and a roll are such paddings too, with as much cut off at the other end.

// @kernel remap
// Reads the unpadded tensor. An invocation owns ITEMS runs of V outputs.
fn source(at: i32, extent: i32) -> u32 {
    if (params.mirrors != 0u) { return u32(extent - 1 - abs(extent - 1 - abs(at))); }
    if (params.wraps != 0u) { return u32(at + extent * (i32(at < 0) - i32(at >= extent))); }
    return u32(clamp(at, 0, extent - 1));
}

fn value_at(i: u32) -> result_t {
    var rest = i;
{% for d in (2, 1, 0) %}
    let at{{ d }} = source(i32(rest % u32(params.sizes_{{ d }})) - params.before_{{ d }}, params.extents_{{ d }});
    rest /= u32(params.sizes_{{ d }});
{% endfor %}
    return load_input(((rest * u32(params.extents_0) + at0) * u32(params.extents_1) + at1) * u32(params.extents_2) + at2);
}
{% include "common/flat.wgsl" %}

// @kernel remap_backward
// Reads the padded tensor. An invocation owns one element of the unpadded one, and adds up its copies.

// The numbers of an element's copies along an axis, first and last. The element itself is 0, and lies at `own`.
fn copies(at: i32, own: i32, extent: i32, size: i32) -> vec2<i32> {
    if (params.mirrors != 0u) { return vec2(-i32(at > 0), i32(at < extent - 1)); }
    if (params.wraps != 0u) { return vec2(-1, 1); }
    return vec2(select(0, -own, at == 0), select(0, size - 1 - own, at == extent - 1));
}

// How far a copy lies from the element itself.
fn shift(copy: i32, at: i32, extent: i32) -> i32 {
    if (params.mirrors != 0u) { return 2 * copy * select(extent - 1 - at, at, copy < 0); }
    return select(copy, copy * extent, params.wraps != 0u);
}

fn run(group: u32, lane: u32) {
    let i = group * WORKGROUP + lane;
    if (i >= params.count) { return; }
    var rest = i32(i);
{% for d in (2, 1, 0) %}
    let at{{ d }} = rest % params.extents_{{ d }};
    let own{{ d }} = at{{ d }} + params.before_{{ d }};
    let copies{{ d }} = copies(at{{ d }}, own{{ d }}, params.extents_{{ d }}, params.sizes_{{ d }});
    rest /= params.extents_{{ d }};
{% endfor %}
    var sum = result_t(0);
{% for d in range(3) %}
    for (var copy{{ d }} = copies{{ d }}.x; copy{{ d }} <= copies{{ d }}.y; copy{{ d }}++) {
        let place{{ d }} = own{{ d }} + shift(copy{{ d }}, at{{ d }}, params.extents_{{ d }});
        if (place{{ d }} < 0 || place{{ d }} >= params.sizes_{{ d }}) { continue; }
{% endfor %}
        sum += load_input(u32(((rest * params.sizes_0 + place0) * params.sizes_1 + place1) * params.sizes_2 + place2));
    } } }
    store_result(i, sum);
}
