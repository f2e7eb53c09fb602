"""Makes new calls from a sample by changing its extents: at random, or downward to shrink a failure.

Equal numbers in a sample stay equal, in shapes and in integer attributes alike, which keeps most rules true.
A call that breaks one all the same is refused by the op, and dropped.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from opwright.gen.model import Op
from opwright.verify import cases
from opwright.verify.cases import HostTensor, Spec
from opwright.verify.subject import Subject

_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 12, 17, 31, 32, 33, 63, 65)
_LONG_EXTENTS = (129, 256, 257, 1000, 1027)  # only for vectors and matrices
_MAX_ELEMENTS = 1 << 16
_MAX_RESULT = 1 << 17
_ATTEMPTS = 40
_MAX_SHRINKS = 200
_STRETCHES = (1027, 259)


def _tensors(op: Op, spec: Spec) -> Iterator[Any]:
    for one in op.inputs:
        value = spec.get(one.name)
        yield from (item for item in (value if one.list and value else [value]) if isinstance(item, list | dict))


def shapes_of(op: Op, spec: Spec) -> list[list[int]]:
    """The shapes that can change. An op with no inputs has them as attributes, or has lone integers."""
    shapes = [item if isinstance(item, list) else item.get("shape", []) for item in _tensors(op, spec)]
    shapes = shapes or [value for value in spec.values() if isinstance(value, list)]
    return shapes or [[value] for value in spec.values() if type(value) is int]


def _with_tensors(op: Op, spec: Spec, change: Callable[[Any], Any]) -> dict[str, Any]:
    given = [one for one in op.inputs if isinstance(spec.get(one.name), list | dict)]
    return {**spec, **{x.name: [*map(change, spec[x.name])] if x.list else change(spec[x.name]) for x in given}}


def _as_range(tensor: Any) -> Any:
    """A tensor that lists its values, as one that is drawn from their range, so that it can have any shape."""
    values = np.array(tensor.get("values", ()) if isinstance(tensor, dict) else (), np.float64)
    finite = values[np.isfinite(values)]
    if not finite.size:
        return tensor
    low, high = finite.min().item(), finite.max().item()
    bounds = [int(low), int(high) + 1] if low % 1 == high % 1 == 0 else [low, high]
    return {key: tensor[key] for key in tensor.keys() - {"values"}} | {"shape": list(values.shape), "range": bounds}


def resized(op: Op, spec: Spec, extents: Mapping[int, int]) -> Spec:
    def numbers(value: Any) -> Any:
        if isinstance(value, list):
            return [numbers(item) for item in value]
        return extents.get(value, value) if type(value) is int else value

    def tensor(value: Any) -> Any:
        if isinstance(value, list):
            return numbers(value)
        moved = {**value, **({"shape": numbers(value["shape"])} if "shape" in value else {})}
        if value.get("dtype") == "int32" and "range" in value:  # probably indices, bounded by an extent
            low, high = value["range"]
            moved["range"] = [low, max(numbers(high), low + 1)]
        return moved

    integers = ("int", "ints") if op.inputs else ("int", "ints", "number")
    attributes = {
        one.name: numbers(spec[one.name]) for one in op.attributes if one.name in spec and one.type in integers
    }
    return _with_tensors(op, spec, tensor) | attributes


def random_cases(subject: Subject, samples: list[Spec], count: int) -> Iterator[Spec]:
    """Calls of new shapes. An op whose rules allow no other shapes gets new values instead."""
    op, seen, found = subject.op, list(samples), 0
    rng = random.Random(f"{op.name}:{subject.seed}")
    # Listed values are chosen with care, so they give way only if no sample has a shape to change.
    if not any(n > 1 for sample in samples for shape in shapes_of(op, sample) for n in shape):
        samples = [_with_tensors(op, sample, _as_range) for sample in samples]
    for _ in range(_ATTEMPTS * count if samples else 0):
        sample = rng.choice(samples)
        shapes = shapes_of(op, sample)
        pool = _EXTENTS + (_LONG_EXTENTS if all(len(shape) <= 2 for shape in shapes) else ())
        factor = rng.choice((0, 0, 2, 3))  # scaling several extents together keeps products and multiples true
        present = sorted({n for shape in shapes for n in shape if n > 1})
        spec = resized(op, sample, {n: n * factor or rng.choice(pool) for n in present if rng.random() < 0.7})
        if spec not in seen and max(map(math.prod, shapes_of(op, spec)), default=0) <= _MAX_ELEMENTS:
            seen.append(spec)
            if subject.accepts(spec, _MAX_RESULT):
                yield spec
                found += 1
        if found == count:
            return
    for sample in samples[: 0 if found or not op.inputs else count]:
        drawn = cases.draw(op, sample, subject.seed + 1)
        yield {name: _listed(drawn[name]) or value for name, value in sample.items() if name in drawn}


def long_cases(subject: Subject, samples: list[Spec]) -> Iterator[Spec]:
    """The first sample and the one with the most axes, with each extent in turn long and the others short."""
    op, seen = subject.op, []
    for sample in samples[:1] + sorted(samples, key=lambda spec: -sum(map(len, shapes_of(op, spec))))[:1]:
        extents = sorted({n for shape in shapes_of(op, sample) for n in shape if n > 1})
        short = {n: min(n, 3 if n % 4 else 4) for n in extents}  # whole vectors stay whole
        for extent in extents:
            lengths = [n for least in _STRETCHES if least > extent for n in (least, -(-least // extent) * extent)]
            for length, others in itertools.product(lengths, (short, {})):
                spec = resized(op, sample, {**others, extent: length})
                if spec in seen:
                    break
                if max(map(math.prod, shapes_of(op, spec))) <= _MAX_ELEMENTS and subject.accepts(spec, _MAX_RESULT):
                    seen.append(spec)
                    yield spec
                    break


def _listed(value: Any) -> Any:
    """A drawn tensor, or a list of them, as a sample would give it. None for anything else."""
    if isinstance(value, list) and all(isinstance(item, HostTensor) for item in value):
        return [_listed(item) or list(item.values.shape) for item in value]
    if isinstance(value, HostTensor) and value.values.size:
        return {"values": value.values.tolist(), "dtype": value.dtype.name}
    return None


def shrink(subject: Subject, spec: Spec, fails: Callable[[Spec], bool]) -> Spec:
    """The smallest call found that still fails: each extent in turn goes as low as it can."""
    op, tried = subject.op, list[Spec]()
    progress = True
    while progress:
        progress = False
        for extent in sorted({n for shape in shapes_of(op, spec) for n in shape}, reverse=True):
            for smaller in sorted(
                {1, 2, 3, 4, extent // 2, extent * 3 // 4, extent * 15 // 16, extent - 4, extent - 1}
            ):
                candidate = resized(op, spec, {extent: smaller})
                if 0 < smaller < extent and len(tried) < _MAX_SHRINKS and candidate not in tried:
                    tried.append(candidate)
                    if subject.accepts(candidate) and fails(candidate):
                        spec, progress = candidate, True
                        break
    return spec
