{# For kernels of common/row.wgsl on short lines, whose scattered stores would each cost a GPU a whole transfer. (Its
   cache makes scattered loads cheap.) Import it `with context`. STAGED is how many lines are interleaved in memory, or
   0 to store directly. #}
{% from "common/row.wgsl" import ROWS with context %}

{# Defines `write_result`, to use in place of `store_result`, and `finish`, which every invocation calls last. #}
{% macro staging() %}
{% if STAGED %}
var<workgroup> tile: array<f32, {{ THREADS * ITEMS }}>;
fn write_result(group: u32, i: u32, value: Vec) { tile[i - group * {{ ROWS }}u * params.width] = value; }

fn finish(group: u32, lane: u32) {
    let start = group * {{ ROWS }}u * params.width;
    let size = min({{ ROWS }}u, params.rows - group * {{ ROWS }}u) * params.width;
    workgroupBarrier();
  {% for i in range(0, ITEMS * THREADS, THREADS) %}
    if (lane + {{ i }}u < size) { store_result(start + lane + {{ i }}u, tile[lane + {{ i }}u]); }
  {% endfor %}
}
{% else %}
fn write_result(group: u32, i: u32, value: Vec) { store_result(i, value); }
fn finish(group: u32, lane: u32) {}
{% endif %}
{% endmacro %}

{# Where the line `index` starts, and how far apart its elements are, in [outer, width, inner]. #}
{% macro along_dim() %}
fn spacing() -> u32 { return {{ "%du" % STAGED if STAGED else "params.inner" if SPACED else "1u" }}; }
fn line_start(index: u32) -> u32 { return index / spacing() * params.width * spacing() + index % spacing(); }
{% endmacro %}
