{# Defines NAME_four(start, line, k, end): four elements of a GEMM operand, neighbours along k if `along_k`,
   else along its lines (A's rows, B's columns). With `guard`, those past `end` in k are zero. Past the last
   line they repeat an earlier one, whose sums are never stored. `step` is the stride of k, if it is known. #}
{% macro four(x, lines, along_k, guard=true, step="") %}
{% set k_step, line_step = step or "params.%s_k" % x.name, "params.%s_line" % x.name %}
fn {{ x.name }}_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    var four = vec4<f32>();
    {{ "if (k < end) " if guard else "" }}{
{% if x.vector == 4 and along_k %}
        four = load_{{ x.name }}(start + min(line, {{ lines }} - 1u) * {{ line_step }} + k);
{% elif x.vector == 4 %}
        four = load_{{ x.name }}(start + min(line, {{ lines }} - 4u) + k * {{ k_step }});
{% elif along_k %}
  {% for i in range(4) %}
        if (k + {{ i }}u < end) { four[{{ i }}] = load_{{ x.name }}(start + min(line, {{ lines }} - 1u) * {{ line_step }} + (k + {{ i }}u) * {{ k_step }}); }
  {% endfor %}
{% else %}
  {% for i in range(4) %}
        four[{{ i }}] = load_{{ x.name }}(start + min(line + {{ i }}u, {{ lines }} - 1u) * {{ line_step }} + k * {{ k_step }});
  {% endfor %}
{% endif %}
    }
    return four;
}
{% endmacro %}
