{# PyTorch casts operands to the dtype that they promote to. Where that is a 16-bit float, a Python number, a 0-d tensor
   or an integer is thus rounded first, so that it equals the element that was made from it. #}
{% macro rounded(value, dtype) -%}
{{ "unpack_%s(round_%s(%s)).x" % (dtype, dtype, value) if dtype in ("float16", "bfloat16") else value }}
{%- endmacro %}

{% macro operand(x, dtype) -%}
{{ rounded("T(%s)" % x.name, dtype if x.dtype != dtype else none) }}
{%- endmacro %}
