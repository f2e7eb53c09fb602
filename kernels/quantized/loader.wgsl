{# Reads a quantised matrix: each weight is `scale * level(code) - minimum`.

   `values` (int32) holds each row's planes, one after another, with the first weight in a word's lowest bits:
     the low bits of every code, 4 or 8
     the high bits of every code, if it has 5 or 6
     in the K formats, two bytes for each 32 weights, which multiply the row's floats: the scale's and the minimum's
     factor, or in q6_k a signed factor for each 16 weights
   `scales` holds each row's floats: one for each block, and in q4_k and q5_k the minimum's after it.

   Call `loader(values, scales, FORMAT, columns)` with the two bindings and the expression of a row's length. It defines
   `quantized_four(row, column)`, four neighbours from a multiple of four. Stacked matrices are simply more rows. #}
{% set NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0) %}
{% set E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0) %}
{# `levels` is a table, or else the code that stands for zero. #}
{% set FORMATS = {
    "nf4": {"low": 4, "high": 0, "block": 64, "levels": NF4, "minimum": false},
    "mxfp4": {"low": 4, "high": 0, "block": 32, "levels": E2M1, "minimum": false},
    "q4_0": {"low": 4, "high": 0, "block": 32, "levels": 8, "minimum": false},
    "q5_0": {"low": 4, "high": 1, "block": 32, "levels": 16, "minimum": false},
    "q8_0": {"low": 8, "high": 0, "block": 32, "levels": 128, "minimum": false},
    "q4_k": {"low": 4, "high": 0, "block": 256, "levels": 0, "minimum": true},
    "q5_k": {"low": 4, "high": 1, "block": 256, "levels": 0, "minimum": true},
    "q6_k": {"low": 4, "high": 2, "block": 256, "levels": 32, "minimum": false},
} %}

{# A table as a tree of selects, since a GPU serves an array of constants to one invocation at a time. #}
{% macro choose(table) -%}
{% set half = table | length // 2 %}
{% if half %}select({{ choose(table[:half]) }}, {{ choose(table[half:]) }}, (codes & vec4({{ half }}u)) != vec4(0u)){% else %}vec4({{ table[0] }}f){% endif %}
{%- endmacro %}

{% macro loader(values, scales, format, columns) %}
{% set f = FORMATS[format] %}
fn quantized_word(i: u32) -> u32 {
    return bitcast<u32>(load_{{ values.name }}({{ "i & ~3u)[i & 3u]" if values.vector == 4 else "i)" }});
}

// The word that starts a row's plane, after `bits` for each weight.
fn quantized_plane(row: u32, bits: u32) -> u32 {
    return row * ({{ columns }} / 32u * {{ f.low + f.high }}u{{ " + %s / 64u" % columns if f.block == 256 else "" }}) + {{ columns }} / 32u * bits;
}

// The word that holds a weight's high bits.
fn quantized_high(row: u32, column: u32) -> u32 {
    return {{ "quantized_word(quantized_plane(row, 4u) + column / %du)" % (32 // f.high) if f.high else "0u" }};
}

// Four codes, from the words that hold their bits.
fn quantized_codes(low: u32, high: u32, column: u32) -> vec4<u32> {
    let places = column + vec4(0u, 1u, 2u, 3u);
    var codes = (vec4(low) >> (places * {{ f.low }}u % 32u)) & vec4({{ 2 ** f.low - 1 }}u);
{% if f.high %}
    codes |= ((vec4(high) >> (places * {{ f.high }}u % 32u)) & vec4({{ 2 ** f.high - 1 }}u)) << vec4(4u);
{% endif %}
    return codes;
}

fn quantized_levels(codes: vec4<u32>) -> vec4<f32> {
    return {{ "vec4<f32>(codes) - %d.0" % f.levels if f.levels is number else choose(f.levels) }};
}

// The scale and the minimum, which at least 16 neighbours share.
fn quantized_scale(row: u32, column: u32) -> vec2<f32> {
    let block = row * ({{ columns }} / {{ f.block }}u) + column / {{ f.block }}u;
{% if f.block == 256 %}
    let factors = quantized_word(quantized_plane(row, {{ f.low + f.high }}u) + column / 64u);
{% endif %}
{% if f.minimum %}
    let bytes = (vec2(factors >> (column / 32u % 2u * 16u)) >> vec2(0u, 8u)) & vec2(255u);
    return vec2(load_{{ scales.name }}(2u * block), load_{{ scales.name }}(2u * block + 1u)) * vec2<f32>(bytes);
{% elif f.block == 256 %}
    return vec2(load_{{ scales.name }}(block) * f32(bitcast<i32>(factors << (24u - column / 16u % 4u * 8u)) >> 24u), 0.0);
{% else %}
    return vec2(load_{{ scales.name }}(block), 0.0);
{% endif %}
}

fn quantized_four(row: u32, column: u32) -> vec4<f32> {
    let low = quantized_word(quantized_plane(row, 0u) + column / {{ 32 // f.low }}u);
    let scale = quantized_scale(row, column);
    return scale.x * quantized_levels(quantized_codes(low, quantized_high(row, column), column)){{ " - scale.y" if f.minimum else "" }};
}
{% endmacro %}
