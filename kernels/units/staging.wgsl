{# Moves blocks (see pack.wgsl) through registers into `staged`, the kernel's workgroup array of 16-byte pieces.

   The blocks that a sum runs over must share a scale, so each is multiplied by its own over the largest, its `top`.
   `staged` has 16 rows of `pitch` pieces, and a block takes a slot of eight in each. An odd pitch keeps the rows of a
   fragment on different banks. An invocation stays with one of `count` blocks, so it needs one scale at a time.

   NVIDIA's compiler sinks a plain load down to its first use, which undoes a prefetch. It leaves one under an `if`.
   And it waits at once for a load that it knows to be the same across a subgroup, so a scale's address hides that. #}

{# The caller's body for each `name` from 0 up to `stop`. Arrays stay in a GPU's registers only if that is unrolled, but a
   software adapter would take minutes to compile so much code, so with ROLLED it is a loop. #}
{% macro each(name, stop, step=1) %}
  {% if ROLLED %}
    for (var {{ name }} = 0u; {{ name }} < opaque({{ stop }}u); {{ name }} += {{ step }}u) {
{{ caller() }}    }
  {% else %}
    {% for value in range(0, stop, step) %}
    { const {{ name }} = {{ value }}u;
{{ caller() }}    }
    {% endfor %}
  {% endif %}
{% endmacro %}

{% macro functions() %}
{% include "common/matrix.wgsl" %}

// The same number, but the compiler cannot know that. A main loop spills if its step is a known constant.
fn opaque(number: u32) -> u32 { return number + (params.groups >> 31u); }

fn inverse_of(top: f32) -> f32 { return select(1.0 / top, 0.0, top == 0.0); }

fn rescaled(piece: vec4<u32>, factor: f32) -> vec4<u32> {
    let low = bitcast<vec4<f16>>(piece.xy) * f16(factor);
    let high = bitcast<vec4<f16>>(piece.zw) * f16(factor);
    return vec4(bitcast<vec2<u32>>(low), bitcast<vec2<u32>>(high));
}

// The piece of `staged` with an element of the block in a slot. Places add up, as long as rows do not carry past 16.
fn place(slot: u32, row: u32, column: u32, pitch: u32) -> u32 {
    return row % 16u * pitch + slot * 8u + row / 16u * 4u + column / 8u;
}
{% endmacro %}

{# The invocation's registers for `x`, and `x_slot`, which of the blocks is its own. #}
{% macro declare(x, count) %}
    let {{ x }}_slot = lane / {{ THREADS // count }}u;
    let {{ x }}_lane = lane % {{ THREADS // count }}u;
    var {{ x }}_next: array<vec4<u32>, {{ 128 * count // THREADS }}>;
    var {{ x }}_scale = 0.0;
{% endmacro %}

{% macro fetch(x, count, binding, block) %}
        {
            let block = {{ block }};
            {{ x }}_scale = load_{{ binding }}_scales(block + lane * opaque(0u));
  {% call each("piece", 128, THREADS // count) %}
            {{ x }}_next[piece / {{ THREADS // count }}u] = piece_of_{{ binding }}(block * 128u + {{ x }}_lane + piece);
  {% endcall %}
        }
{% endmacro %}

{% macro stash(x, count, first_slot, pitch) %}
  {% call each("piece", 128, THREADS // count) %}
        let at = {{ x }}_lane / 8u * {{ pitch }}u + {{ x }}_lane % 8u + ({{ first_slot }}u + {{ x }}_slot) * 8u;
        staged[at + piece / 8u * {{ pitch }}u + piece % 8u] = rescaled({{ x }}_next[piece / {{ THREADS // count }}u], {{ x }}_scale * {{ x }}_inverse);
  {% endcall %}
{% endmacro %}

{# A Left or Right fragment, `line` lines and `depth` steps of the sum after the piece `start`. With `along`, the sum runs
   along the blocks' rows. A step of 32 lines moves on by one slot, and a step of 32 in depth too. #}
{% macro fragment(kind, along, start, line, depth, pitch) -%}
{% set row, column = (line, depth) if along else (depth, line) -%}
subgroupMatrixLoad<{{ kind }}, {{ "row_major" if along == (kind == "Left") else "col_major" }}>(
                &staged, {{ start }} + place({{ row }} / 32u + {{ column }} / 32u, {{ row }} % 32u, {{ column }} % 32u, {{ pitch }}u), {{ pitch }}u)
{%- endmacro %}
