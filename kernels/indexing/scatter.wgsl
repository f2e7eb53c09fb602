// scatter_add along short rows, with no sort. A workgroup owns TARGETS neighbouring results of a row, and reads all of
// the row's indices. Integer sums do not depend on their order, so the terms of each result are added as 64-bit integers,
// in units of 2^-46 of the largest one's power of two. That leaves room for 65,535 terms.
{% include "common/math.wgsl" %}
{% set FLOAT = values.scalar == "f32" %}
const INFINITE = 0x7f800000u;
var<workgroup> lows: array<atomic<u32>, {{ TARGETS }}>;
var<workgroup> highs: array<atomic<u32>, {{ TARGETS }}>;
{% if FLOAT %}
var<workgroup> peaks: array<atomic<u32>, {{ TARGETS }}>;

fn exponent(bits: u32) -> u32 { return max((bits >> 23u) & 0xffu, 1u); }
fn negated(x: vec2<u32>) -> vec2<u32> { return vec2(0u - x.x, ~x.y + u32(x.x == 0u)); }

fn add(slot: u32, bits: u32) {
    let peak = atomicLoad(&peaks[slot]);
    if (peak >= INFINITE) {  // then only the signs of the infinities matter
        if ((bits & 0x7fffffffu) == INFINITE) { atomicOr(&lows[slot], 1u << (bits >> 31u)); }
    } else {
        let digits = (bits & 0x7fffffu) | select(0u, 0x800000u, (bits & INFINITE) != 0u);
        let down = min(exponent(peak) - exponent(bits), 47u);
        var term = vec2(digits << (23u - min(down, 23u)), digits >> (9u + min(down, 22u)));
        if (down > 23u) { term = vec2(digits >> (down - 23u), 0u); }
        term = select(term, negated(term), bits >= 0x80000000u);
        let before = atomicAdd(&lows[slot], term.x);
        atomicAdd(&highs[slot], term.y + u32(before + term.x < before));
    }
}

fn sum_of(slot: u32) -> f32 {
    let peak = atomicLoad(&peaks[slot]);
    let sum = vec2(atomicLoad(&lows[slot]), atomicLoad(&highs[slot]));
    if (peak > INFINITE || (peak == INFINITE && sum.x == 3u)) { return not_a_number(); }
    if (peak == INFINITE) { return bitcast<f32>(INFINITE | ((sum.x >> 1u) << 31u)); }
    let negative = sum.y >= 0x80000000u;
    let size = select(sum, negated(sum), negative);
    let scaled = bitcast<f32>(bitcast<u32>(f32(size.y) * 0x1p-14f + f32(size.x) * 0x1p-46f) | (u32(negative) << 31u));
    return scaled * bitcast<f32>(exponent(peak) << 23u);
}
{% else %}
{% from "common/integers.wgsl" import carry %}
{{ carry("i32") }}

fn add(slot: u32, bits: u32) {
    let carried = carry(bitcast<i32>(atomicAdd(&lows[slot], bits)), bitcast<i32>(bits));
    if (carried != 0) { atomicAdd(&highs[slot], bitcast<u32>(carried)); }
}

fn sum_of(slot: u32) -> i32 { return bitcast<i32>(atomicLoad(&lows[slot])); }
{% endif %}

{# Runs the caller's statement for the `bits` of each term that goes to a `slot` of this workgroup. #}
{% macro each_term(checked) %}
  {% for item in range(ITEMS) %}
    if ((lane + {{ item * THREADS }}u) * {{ V }}u < params.key_count) {
    {% for n in range(V) %}
      {% set part = "%d[%d]" % (item, n) if V > 1 else item %}
        {
            let slot = u32(keys{{ part }}) - first;
            let bits = bitcast<u32>(terms{{ part }});
            if ({{ "check_index(keys%s, params.rows) && " % part if checked else "" }}slot < {{ TARGETS }}u) { {{ caller() }} }
        }
    {% endfor %}
    }
  {% endfor %}
    workgroupBarrier();
{% endmacro %}

fn run(group: u32, lane: u32) {
    let line = group / params.windows;
    let first = group % params.windows * {{ TARGETS }}u;
{% for item in range(ITEMS) %}
    let at{{ item }} = line * params.key_count + min((lane + {{ item * THREADS }}u) * {{ V }}u, params.key_count - {{ V }}u);
    let keys{{ item }} = load_keys(at{{ item }});
    let terms{{ item }} = load_values(at{{ item }});
{% endfor %}
{% for slot in range(0, TARGETS, THREADS) %}
  {% if addend %}
    let addend{{ slot }} = load_addend(line * params.rows + min(first + lane + {{ slot }}u, params.rows - 1u));
  {% endif %}
  {% for name in ("lows", "highs", "peaks")[:3 if FLOAT else 2] %}
    atomicStore(&{{ name }}[lane + {{ slot }}u], 0u);
  {% endfor %}
{% endfor %}
    workgroupBarrier();
{% if FLOAT %}
{% call each_term(false) %}atomicMax(&peaks[slot], bits & 0x7fffffffu);{% endcall %}
{% endif %}
{% call each_term(CHECKED) %}add(slot, bits);{% endcall %}
{% for slot in range(0, TARGETS, THREADS) %}
    if (first + lane + {{ slot }}u < params.rows) {
  {% if not FLOAT %}
        let carried = carry(sum_of(lane + {{ slot }}u), {{ "addend%d" % slot if addend else 0 }});
        if (bitcast<i32>(atomicLoad(&highs[lane + {{ slot }}u])) + carried != 0) { report_overflow(); }
  {% endif %}
        store_result(line * params.rows + first + lane + {{ slot }}u, sum_of(lane + {{ slot }}u){{ " + addend%d" % slot if addend else "" }});
    }
{% endfor %}
}
