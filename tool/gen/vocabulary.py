"""The names that the expression language gives a meaning, and the names that a schema may not take."""

from __future__ import annotations

import keyword
from dataclasses import dataclass


@dataclass(frozen=True)
class Function:
    parameters: str
    """As the reference shows them. `*name` takes any number, and `name=value` is optional."""
    python: str
    """What generated code calls. Empty for one that the generator writes out itself."""

    def accepts(self, positional: int, keywords: list[str]) -> bool:
        parts = [part.strip() for part in self.parameters.split(",") if part]
        required = sum("=" not in part and "*" not in part for part in parts)
        named = [part.partition("=")[0] for part in parts if "=" in part]
        count_fits = positional >= required if "*" in self.parameters else positional == required
        return count_fits and all(word in named for word in keywords)


FUNCTIONS = {
    "accumulated": Function("input", ""),
    "aligned": Function("*tensors, axis=-1", "fn.aligned"),
    "all": Function("items", "all"),
    "any": Function("items", "any"),
    "as_float": Function("dtype", "fn.as_float"),
    "broadcast": Function("shape, *shapes", "fn.broadcast"),
    "broadcastable": Function("shape, *shapes", "fn.broadcastable"),
    "can_hold": Function("target, source", "fn.can_hold"),
    "can_restride": Function("shape, strides, target", "fn.can_restride"),
    "ceil_div": Function("a, b", "fn.ceil_div"),
    "clip": Function("value, low, high", "fn.clip"),
    "contiguous_layout": Function("tensor", ""),
    "dense_strides": Function("shape", "fn.dense_strides"),
    "dtype_of": Function("number", "fn.dtype_of"),
    "expanded_strides": Function("shape, strides, target", "fn.expanded_strides"),
    "expands_to": Function("shape, target", "fn.expands_to"),
    "float": Function("number", "float"),
    "int": Function("number", "int"),
    "is_bool": Function("value", ""),
    "is_tensor": Function("value", ""),
    "isfinite": Function("number", "fn.isfinite"),
    "isqrt": Function("integer", "fn.isqrt"),
    "len": Function("items", "len"),
    "max": Function("a, *others", "max"),
    "min": Function("a, *others", "min"),
    "needs": Function("input", ""),
    "next_power_of_two": Function("integer", "fn.next_power_of_two"),
    "numel": Function("tensor", ""),
    "past_int32": Function("tensor, *tensors", "fn.past_int32"),
    "prod": Function("items", "fn.prod"),
    "promote": Function("tensor, *tensors", "fn.promote"),
    "random_key": Function("", "fn.random_key"),
    "range": Function("stop, *more", "range"),
    "realigned": Function("tensor", "fn.realigned"),
    "replace": Function("items, index, *values", "fn.replace"),
    "resolve_shape": Function("shape, count", "fn.resolve_shape"),
    "restride": Function("shape, strides, target", "fn.restride"),
    "scratch": Function("shape, dtype", ""),
    "swap": Function("items, i, j", "fn.swap"),
    "table": Function("call", ""),
    "total": Function("items", "sum"),
    "vector_offset": Function("tensor", "fn.vector_offset"),
}
IMPURE = ("accumulated", "needs", "random_key", "scratch", "table")
"""The functions whose result does not follow from their arguments' values."""
CONSTANTS = {
    "float32": "rt.float32",
    "float16": "rt.float16",
    "bfloat16": "rt.bfloat16",
    "int32": "rt.int32",
    "bool": "rt.bool_",
}
TENSOR_ATTRIBUTES = ("shape", "strides", "dtype", "ndim")
DTYPE_ATTRIBUTES = ("is_floating_point", "itemsize")
DEVICE_ATTRIBUTES = ("software", "subgroups", "shared_bytes", "cores", "registers", "max_threads", "matrix")
MATRIX_ATTRIBUTES = ("m", "n", "k", "subgroup")

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
OPERATORS: dict[str, tuple[tuple[str, str], ...]] = {
    **{f"__{side}{name}__": (("other", "Tensor | float"),) for name in _ARITHMETIC for side in ("", "r", "i")},
    **{f"__{name}__": (("other", "Tensor | float"),) for name in ("lt", "le", "gt", "ge")},
    **{f"__{name}__": () for name in ("neg", "pos", "abs", "invert")},
    **{f"__{name}__": (("other", "Any"),) for name in ("eq", "ne")},
    "__matmul__": (("other", "Tensor"),),
    "__getitem__": (("key", "Any"),),
    "__setitem__": (("key", "Any"), ("value", "Tensor | float")),
}
"""The special methods that an entry may define, with their parameters after `self`."""

RESERVED = frozenset(
    (
        *keyword.kwlist,
        *CONSTANTS,
        *("Any", "Sequence", "Tensor", "annotations", "builtin", "builtins", "check", "device", "fn", "kernels"),
        *("ops", "out", "records", "rt", "self", "grads", "formulas", "functools", "NamedTuple"),
        *("float", "int", "list", "locals", "map", "object", "str", "super", "tuple"),
    )
)
"""Python's keywords, and the names that generated code uses for itself."""

WGSL_RESERVED = frozenset(
    """
    NULL Self T WORKGROUP abstract active alias alignas alignof apply as asm async attribute auto await become break
    case cast catch class coherent common compile concept const continue continuing crate debugger default delete
    diagnostic discard do else enable enum explicit export extends extern external false filter final finally fn for
    friend from get goto groups if impl import inline instanceof interface kernel layout let loop macro match meta mod
    module move mut mutable namespace new nil null of operator override package params partition pass patch precise
    precision priv protected pub public ref register require requires resource restrict return run self set shared
    sizeof smooth static std struct super switch target template this throw trait true try type typedef typeof union
    unless unsafe use using var varying virtual volatile where while with yield
    """.split()  # noqa: SIM905
)
"""Words that WGSL or a kernel's prelude keeps, which a binding or a push constant cannot take."""
