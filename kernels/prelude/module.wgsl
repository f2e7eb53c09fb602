{# What the runtime adds after a kernel's own source: everything that follows from its declaration. #}
{% from "prelude/access.wgsl" import declare %}

struct Params {
{% if kernel.map %}
    map_shape: vec4<u32>,  // the element count, then the three inner extents
  {% for binding in kernel.bindings %}
    {{ binding.name }}_strides: vec4<u32>,
  {% endfor %}
{% endif %}
{% for name, kind in kernel.fields %}
  {% if kind == "key" %}
    {{ name }}_low: u32,
    {{ name }}_high: u32,
  {% else %}
    {{ name }}: {{ kind }},
  {% endif %}
{% endfor %}
}
{% if immediates %}
var<immediate> params: Params;
{% else %}
@group(1) @binding(0) var<uniform> params: Params;
{% endif %}

const WORKGROUP = {{ workgroup }}u;
// The type that arithmetic on all of the kernel's tensors is done in.
alias T = {{ "f32" if operands | selectattr("scalar", "eq", "f32") | list else "i32" }};

{% for operand in operands %}
{{ declare(operand, window_bytes) }}
{% endfor %}
{% if operands | selectattr("packed") | list %}
{% include "prelude/half.wgsl" %}
{% endif %}
{% if kernel.map %}
{% include "prelude/map.wgsl" %}
{% endif %}

{% if status_binding is not none %}
struct Status { reported: atomic<u32>, code: u32, value: i32, bound: i32 }
@group(0) @binding({{ status_binding }}) var<storage, read_write> status_buffer: Status;

// The first report since the host last looked is the one that it raises.
fn report_fault(code: u32, value: i32, bound: i32) {
    if (atomicExchange(&status_buffer.reported, 1u) == 0u) {
        status_buffer.code = code;
        status_buffer.value = value;
        status_buffer.bound = bound;
    }
}
{% endif %}
{% if index_fault is not none %}
// Whether 0 <= index < bound. If not, the next read raises IndexError.
fn check_index(index: i32, bound: u32) -> bool {
    let valid = index >= 0 && u32(index) < bound;
    if (!valid) { report_fault({{ index_fault }}u, index, i32(bound)); }
    return valid;
}

// The next read raises ValueError.
fn report_invalid() { report_fault({{ index_fault }}u, 0, -1); }
{% endif %}
{% if overflow_fault is not none %}
// The next read raises OverflowError.
fn report_overflow() { report_fault({{ overflow_fault }}u, 0, 0); }
{% endif %}
{% if subgroups %}
var<private> subgroup_size: u32;
var<private> subgroup_lane: u32;
var<private> subgroup_index: u32;
{% endif %}

@compute @workgroup_size({{ workgroup }}){{ " @subgroup_size(%d)" % fixed_subgroup if fixed_subgroup else "" }}
fn entry_point(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
{% if subgroups %}
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) position: u32,
    @builtin(subgroup_id) index: u32,
{% endif %}
) {
    // An axis holds 65,535 workgroups, so a longer launch is folded into rows.
    let group = id.y * grid.x + id.x;
    if (group < params.groups) {
{% if subgroups %}
        subgroup_size = size;
        subgroup_lane = position;
        subgroup_index = index;
{% endif %}
        run(group, lane);
{% if loop_fault is not none %}
        // Once an invocation has spent Mesa's budget of iterations, every loop stops after one. This one shows it.
        var turns = 0u;
        while (turns < min(params.groups, 1u) + 1u) { turns += 1u; }
        if (turns < 2u) { report_fault({{ loop_fault }}u, 0, 0); }
{% endif %}
    }
}
