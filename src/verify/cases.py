"""Turns a sample or a reject into arguments: float64 arrays for the reference, tensors for the op."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import opwright as ow
from opwright.errors import ArgumentError
from opwright.gen.check_ops import case_faults
from opwright.gen.model import DTYPE_CLASSES, Attribute, Input, Op
from opwright.runtime.dtypes import BY_NAME, DType
from opwright.runtime.tensor import host, view
from opwright.runtime.tensor.geometry import dense_strides

Spec = Mapping[str, Any]
Layout = Literal["dense", "transposed", "offset", "scattered"]
_FILLER = 77  # around and between a strided tensor's elements, so that reading or writing them shows


@dataclass(frozen=True)
class HostTensor:
    values: Any
    """float64, int64 or bool, and exact in `dtype`."""
    dtype: DType


def check_case(ops: Sequence[Op], case: Any) -> None:
    """Refuse a case of the user's that is not written like a sample."""
    if not isinstance(case, dict) or len(ops) != 1:
        raise ArgumentError("a case is a JSON object of arguments, for exactly one op")
    for _, fault in case_faults(ops[0], case):
        raise ArgumentError(f"{ops[0].name}: {fault}")


def draw(op: Op, spec: Spec, seed: int, floats: str = "float32") -> dict[str, Any]:
    """Every argument of a call, with random tensors as `HostTensor`. `floats` is the dtype of float inputs."""
    rng = np.random.default_rng(seed)
    arguments = {}
    for name, argument in op.arguments.items():
        value = spec.get(name, argument.default)
        if isinstance(argument, Attribute):
            value = _subscript(value) if argument.type == "index" else _plain(value)
        elif argument.list:
            value = [_tensor(argument, item, rng, floats) for item in value]
        elif isinstance(value, list | dict):
            value = _tensor(argument, value, rng, floats)
        arguments[str(name)] = value
    return arguments


def size(op: Op, spec: Spec) -> int:
    """How many elements the inputs of a call have."""
    given = (item for value in draw(op, spec, 0).values() for item in (value if isinstance(value, list) else [value]))
    return sum(item.values.size for item in given if isinstance(item, HostTensor))


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, str) else value


def _subscript(text: Any) -> Any:
    """The key that `x[text]` would pass."""

    def read(node: ast.expr | None) -> Any:
        if isinstance(node, ast.Slice):
            return slice(read(node.lower), read(node.upper), read(node.step))
        return tuple(map(read, node.elts)) if isinstance(node, ast.Tuple) else node and ast.literal_eval(node)

    tree = ast.parse(f"x[{text}]", mode="eval").body
    assert isinstance(tree, ast.Subscript)
    return read(tree.slice)


def _tensor(one: Input, spec: Any, rng: np.random.Generator, floats: str) -> HostTensor:
    spec = {"shape": spec} if isinstance(spec, list) else spec
    allowed = DTYPE_CLASSES[one.dtype]
    name = spec.get("dtype", floats if floats in allowed else allowed[0])
    dtype = BY_NAME[name]
    values: Any
    low, high = spec.get("range", (0, 2) if name == "bool" else (-9, 10))
    if "values" in spec:
        values = np.array(spec["values"], np.float64)  # "inf" and "nan" may be strings
    elif dtype.is_floating_point:
        values = rng.uniform(low, high, size=spec["shape"]) if "range" in spec else rng.normal(size=spec["shape"])
    else:
        values = rng.integers(low, high, size=spec["shape"])
    return HostTensor(rounded(values, dtype), dtype)


def rounded(values: Any, dtype: DType) -> Any:
    """The values that the device would hold, widened for the reference."""
    stored = host.encode(values, dtype)[0]
    exact = host.decode(stored.reshape(-1).view(np.uint8).data, dtype).reshape(stored.shape)
    return exact.astype({"f": np.float64, "i": np.int64, "b": np.bool_}[exact.dtype.kind])


def for_reference(value: Any) -> Any:
    if isinstance(value, list):
        return [for_reference(item) for item in value]
    return value.values.copy() if isinstance(value, HostTensor) else value  # a reference may work in place


@dataclass(frozen=True)
class Placed:
    """A tensor inside a larger one."""

    source: HostTensor
    tensor: ow.Tensor
    whole: ow.Tensor
    outside: Any
    """Marks the elements of `whole` that are not the tensor's."""

    def surroundings_intact(self) -> bool:
        return bool(np.all(self.whole.numpy()[self.outside] == rounded(_FILLER, self.whole.dtype)))


def place(source: HostTensor, layout: Layout) -> Placed:
    shape = source.values.shape
    strides, offset = dense_strides(shape), 0
    if layout == "transposed" and len(shape) > 1:
        *outer, rows, columns = dense_strides((*shape[:-2], shape[-1], shape[-2]))
        strides = (*outer, columns, rows)
    elif layout == "offset":
        offset = 1
    elif layout == "scattered":
        strides, offset = tuple(2 * step for step in dense_strides(tuple(n + 1 for n in shape[::-1]))[::-1]), 3
    places = offset + np.tensordot(strides, np.indices(shape), 1).astype(np.int64)
    flat = np.full(places.max(initial=offset) + 1 + 1024, _FILLER, source.values.dtype)
    flat[places] = source.values
    outside = np.ones(len(flat), bool)
    outside[places] = False
    whole = ow.tensor(flat, source.dtype)
    return Placed(source, view(ow.Tensor, whole, shape, strides, offset), whole, outside)


def for_device(op: Op, arguments: Mapping[str, Any], layout: Layout) -> tuple[dict[str, Any], dict[str, Placed]]:
    """The op's keyword arguments, and where each tensor was put. One in a list goes by `name[index]`."""
    given, placed = dict(arguments), {}
    for name, value in arguments.items():
        argument = op.arguments[name]
        if isinstance(value, HostTensor):
            placed[name] = place(value, layout)
            given[name] = placed[name].tensor
        elif isinstance(argument, Input) and argument.list:
            items = {f"{name}[{index}]": place(item, layout) for index, item in enumerate(value)}
            given[name] = [item.tensor for item in items.values()]
            placed |= items
        elif isinstance(argument, Attribute) and argument.type == "dtype":
            given[name] = BY_NAME.get(value, value)
    return given, placed
