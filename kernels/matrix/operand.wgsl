{# Defines NAME_four(start, line, k, end): four elements of a GEMM operand, neighbours along k if `along_k`,
   else along its lines (A's rows, B's columns). With `guard`, those past `end` in k are zero. Past the last
   line they repeat an earlier one, whose sums are never stored. #}
{% macro four(x, lines, along_k, guard=true) %}
fn {{ x.name }}_four(start: u32, line: u32, k: u32, end: u32) -> vec4<f32> {
    var four = vec4<f32>();
{% if x.vector == 4 and along_k %}
    {{ "if (k < end) " if guard else "" }}{ four = load_{{ x.name }}(start + min(line, {{ lines }} - 1u) * params.{{ x.name }}_line + k); }
{% elif x.vector == 4 %}
    {{ "if (k < end) " if guard else "" }}{ four = load_{{ x.name }}(start + min(line, {{ lines }} - 4u) + k * params.{{ x.name }}_k); }
{% else %}
  {% for i in range(4) %}
    {% set line, k = ("line", "(k + %du)" % i) if along_k else ("line + %du" % i, "k") %}
    {{ "if (%s < end) " % k if guard else "" }}{
        four[{{ i }}] = load_{{ x.name }}(start + min({{ line }}, {{ lines }} - 1u) * params.{{ x.name }}_line + {{ k }}{{ "" if along_k and x.name == "a" else " * params.%s_k" % x.name }});
    }
  {% endfor %}
{% endif %}
    return four;
}
{% endmacro %}
