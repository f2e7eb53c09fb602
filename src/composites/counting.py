"""How often each value occurs."""

from __future__ import annotations

from typing import cast

from opwright.composites import waits
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.state import refuse_in_capture
from opwright.runtime.v1 import bool_, check, int32


def bincount(input: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    largest = waits.extent(ops.amax(input), "bincount", "use index_add into zeros") if len(input) else -1
    if len(input) and (least := int(ops.amin(input))) < 0:
        raise check.failure("bincount", "input cannot be negative", least=least)
    terms = ops.ones_like(input) if weights is None else weights
    return ops.index_add(ops.zeros(max(largest + 1, minlength), dtype=terms.dtype), 0, input, terms)


def unique(input: Tensor, return_inverse: bool, return_counts: bool) -> Tensor:
    """It is typed as its usual result."""
    refuse_in_capture("unique gives a shape that depends on the data, so it", "use sort")
    ordered, order = ops.sort(ops.flatten(ops.to(input, int32) if input.dtype is bool_ else input))
    is_first = ops.cat([ops.ones(min(len(ordered), 1), dtype=bool_), ordered[1:] != ordered[:-1]])
    starts = ops.flatten(ops.nonzero(is_first))
    results = [ops.to(ops.index_select(ordered, 0, starts), input.dtype)]
    if return_inverse:
        places = ops.scatter(order, 0, order, ops.cumsum(is_first, 0) - 1)
        results.append(ops.reshape(places, input.shape))
    if return_counts:
        results.append(ops.diff(starts, append=ops.full((1,), len(ordered))))
    return cast("Tensor", tuple(results)) if len(results) > 1 else results[0]
