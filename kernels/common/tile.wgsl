{# Moves the `size` elements from `start` on between workgroup memory and `input` or `result`, in the order of device
   memory. The tile holds `items` elements for each of `threads` invocations, all of which must reach a copy. #}

{% macro tile(type, threads, items) %}
var<workgroup> tile: array<{{ type }}, {{ threads * items }}>;
{% endmacro %}

{# A barrier must follow. #}
{% macro copy_in(type, threads, items) %}
  {% for i in range(items) %}
    var copied{{ i }} = {{ type }}();
    if (lane + {{ i * threads }}u < size) { copied{{ i }} = {{ type }}(load_input(start + lane + {{ i * threads }}u)); }
  {% endfor %}
  {% for i in range(items) %}
    tile[lane + {{ i * threads }}u] = copied{{ i }};
  {% endfor %}
{% endmacro %}

{% macro copy_out(threads, items) %}
    workgroupBarrier();
  {% for i in range(items) %}
    if (lane + {{ i * threads }}u < size) { store_result(start + lane + {{ i * threads }}u, tile[lane + {{ i * threads }}u]); }
  {% endfor %}
{% endmacro %}
