"""Where a mask holds."""

from __future__ import annotations

from typing import cast

from opwright.composites import waits
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import bool_


def count(ends: Tensor) -> int:
    """How many elements a mask picks, from its running count."""
    what = "picking by a mask, as in x[mask], nonzero or masked_select,"
    return waits.total(ends, what, "use where(mask, a, b), masked_fill or masked_scatter")


def places(mask: Tensor) -> Tensor:
    """Indices into the flattened mask."""
    return ops.flatten(ops.coordinates(ops.flatten(mask)))


def nonzero(input: Tensor, as_tuple: bool) -> Tensor:
    """It is typed as its usual result, so that `where`, which can call it, is typed too."""
    mask = ops.to(input, bool_)
    if not as_tuple:
        return ops.coordinates(mask)
    return cast("Tensor", ops.unbind(ops.coordinates(mask if mask.ndim else ops.flatten(mask)), 1))
