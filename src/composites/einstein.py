"""Einstein summation. Operands are contracted in pairs, each pair by one batched product."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import check
from opwright.runtime.v1 import functions as fn

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_UNNAMED = "76543210"  # the labels of an ellipsis, which line up from the right


class _Term(NamedTuple):
    tensor: Tensor
    labels: str
    """A letter for each dimension."""


def einsum(equation: object, tensors: Sequence[Tensor]) -> Tensor:
    if not isinstance(equation, str):
        raise check.failure("einsum", "the equation must be a string", "type", equation=equation)
    inputs, output, extents = _parse(equation, tuple([tensor.shape for tensor in tensors]))
    dtype = fn.promote(*tensors)
    terms = [_distinct(ops.to(tensor, dtype), labels) for tensor, labels in zip(tensors, inputs, strict=True)]
    terms = [_summed(term, _needed(output, terms, (index,))) for index, term in enumerate(terms)]
    while len(terms) > 1:
        pair = _cheapest_pair(terms, output, extents)
        product = _contracted(terms[pair[0]], terms[pair[1]], _needed(output, terms, pair), extents)
        terms = [product, *(term for index, term in enumerate(terms) if index not in pair)]
    return _arranged(terms[0], output, [extents[label] for label in output])


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the result, and each label's extent."""

    def refusal(message: str) -> Exception:
        return check.failure("einsum", message, equation=equation, shapes=shapes)

    def parts(term: str) -> tuple[str, ...]:
        if not (found := _TERM.fullmatch(term)):
            raise refusal(f"{term!r} must be letters, with at most one ellipsis")
        return found.groups("")

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, inputs, extents = left.split(","), [], dict[str, int]()
    if len(terms) != len(shapes):
        raise refusal("the equation must have a term for each tensor")
    for term, shape in zip(terms, shapes, strict=True):
        before, ellipsis, after = parts(term)
        spare = len(shape) - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise refusal(f"{term!r} must name each of its tensor's {len(shape)} dimensions")
        inputs.append(before + _UNNAMED[len(_UNNAMED) - spare :] + after)
        own: dict[str, int] = {}
        for label, extent in zip(inputs[-1], shape, strict=True):
            known = extents.get(label, 1)
            if own.setdefault(label, extent) != extent or (extent != known and 1 not in (extent, known)):
                raise refusal(f"the extents of {label if label.isalpha() else '...'!r} do not agree")
            extents[label] = extent if known == 1 else known
    before, ellipsis, after = parts(
        right if arrow else "..." + "".join(sorted(x for x in extents if left.count(x) == 1))
    )
    if len(set(before + after) & extents.keys()) < len(before + after):
        raise refusal("the result's letters must be distinct, and each be in an operand")
    return inputs, before + "".join(label for label in _UNNAMED if ellipsis and label in extents) + after, extents


def _distinct(tensor: Tensor, labels: str) -> _Term:
    """A view with a diagonal for each repeated label, and without the extents of 1, which may broadcast."""
    if 1 in tensor.shape:
        labels = "".join(label for label, extent in zip(labels, tensor.shape, strict=True) if extent != 1)
        tensor = ops.squeeze(tensor)
    while label := next((label for label in labels if labels.count(label) > 1), ""):
        first = labels.index(label)
        tensor = ops.diagonal(tensor, 0, first, labels.index(label, first + 1))
        labels = labels.replace(label, "", 2) + label
    return _Term(tensor, labels)


def _needed(output: str, terms: Sequence[_Term], without: Collection[int]) -> str:
    """The labels of the result, and then of the other terms."""
    others = [term.labels for index, term in enumerate(terms) if index not in without]
    return "".join(dict.fromkeys(output + "".join(others)))


def _summed(term: _Term, needed: str) -> _Term:
    dims = [dim for dim, label in enumerate(term.labels) if label not in needed]
    return _Term(ops.sum(term.tensor, dims), "".join(filter(needed.__contains__, term.labels))) if dims else term


def _cheapest_pair(terms: Sequence[_Term], output: str, extents: dict[str, int]) -> tuple[int, int]:
    """The two terms whose contraction leaves the fewest elements in all."""

    def growth(pair: tuple[int, int]) -> int:
        a, b = terms[pair[0]], terms[pair[1]]
        size = math.prod(extents[label] for label in _needed(output, terms, pair) if label in a.labels + b.labels)
        return size - a.tensor.numel() - b.tensor.numel()

    return min(itertools.combinations(range(len(terms)), 2), key=growth) if len(terms) > 2 else (0, 1)


def _arranged(term: _Term, order: str, shape: Sequence[int]) -> Tensor:
    tensor, dims = term.tensor, [term.labels.index(label) for label in order if label in term.labels]
    if dims != sorted(dims):
        tensor = ops.permute(tensor, dims)
    return tensor if tensor.shape == tuple(shape) else ops.reshape(tensor, shape)


def _contracted(a: _Term, b: _Term, needed: str, extents: dict[str, int]) -> _Term:
    """The product of two terms, summed over the labels that they share and that are not needed."""
    kept = "".join(label for label in needed if label in a.labels + b.labels)
    inner = "".join(label for label in a.labels if label not in needed)
    if not (inner and a.tensor.dtype.is_floating_point):  # the GEMM takes only floats
        order = kept + inner
        x, y = (_arranged(one, order, [extents[n] if n in one.labels else 1 for n in order]) for one in (a, b))
        return _summed(_Term(x * y, order), kept)

    def sizes(*groups: str) -> list[int]:
        return [math.prod(extents[label] for label in group) for group in groups]

    batch = "".join(label for label in kept if label in a.labels and label in b.labels)
    rows, columns = ("".join(label for label in kept if label not in other.labels) for other in (b, a))
    batches = sizes(batch) if batch else []
    product = ops.matmul(
        _arranged(a, batch + rows + inner, batches + sizes(rows, inner)),
        _arranged(b, batch + inner + columns, batches + sizes(inner, columns)),
    )
    return _Term(ops.view(product, sizes(*batch, *rows, *columns)), batch + rows + columns)
