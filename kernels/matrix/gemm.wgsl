// C = A B for strided matrices, on GPUs.
{% from "matrix/operand.wgsl" import four %}
{% include "matrix/epilogue.wgsl" %}
{{ four(a, "params.m", A_ALONG_K and VA == 4, not WHOLE_SLABS, "1u" if A_ALONG_K else "params.a_k") }}
{{ four(b, "params.n", B_ALONG_K and VB == 4, not WHOLE_SLABS) }}
{% include "matrix/tiled.wgsl" %}
