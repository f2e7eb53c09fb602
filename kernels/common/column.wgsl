{# The frame of a kernel that sums down columns. Neighbouring invocations own neighbouring items, so
   loads coalesce, and PARTS invocations take turns along each column. With 1 there are no barriers.
   Import it `with context`; it reads the constants V, PARTS and THREADS. #}

{% macro frame(type="Vec") %}
{% include "common/vector.wgsl" %}
const ITEMS = {{ THREADS // PARTS }}u;
{% if PARTS > 1 %}
var<workgroup> column_parts: array<{{ type }}, {{ THREADS }}>;
{% endif %}

fn item_of(group: u32, lane: u32) -> u32 { return (group * ITEMS + lane % ITEMS) * V; }
fn leads(lane: u32) -> bool { return lane < ITEMS; }

// Every invocation of the workgroup must call this. The result is right in those that lead.
fn column_sum(value: {{ type }}, lane: u32) -> {{ type }} {
    var result = value;
{% if PARTS > 1 %}
    workgroupBarrier();
    column_parts[lane] = value;
    workgroupBarrier();
    if (leads(lane)) {
  {% for part in range(1, PARTS) %}
        result += column_parts[lane + {{ part }}u * ITEMS];
  {% endfor %}
    }
{% endif %}
    return result;
}
{% endmacro %}

{# Runs the caller's body for this invocation's turns of `row` from `begin` up to `end`, four at a
   time while it can, so that their loads are in flight together. #}
{% macro each(begin, end) %}
    var turn = {{ begin }} + lane / ITEMS;
    for (; turn + {{ 3 * PARTS }}u < {{ end }}; turn += {{ 4 * PARTS }}u) {
  {% for step in range(4) %}
        { let row = turn + {{ step * PARTS }}u;
{{ caller() }}        }
  {% endfor %}
    }
    for (; turn < {{ end }}; turn += {{ PARTS }}u) {
        let row = turn;
{{ caller() }}    }
{% endmacro %}
