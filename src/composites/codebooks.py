"""The update of a codebook from its members."""

from __future__ import annotations

from opwright.composites.products import as_rows
from opwright.composites.sorting import add_slices
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import float32


def ema_update(codebook: Tensor, counts: Tensor, input: Tensor, indices: Tensor, decay: float) -> None:
    codes, width = codebook.shape
    rows = ops.pad(ops.to(as_rows(input), float32), (0, 1), value=1.0)  # the ones count the members, in the same sort
    totals = add_slices(rows, indices, (codes, width + 1), 0, checked=True)
    sums, members = totals[:, :-1], totals[:, -1:]
    # In units of this call's members, so that it is at least 1 wherever a code has any.
    weights = ops.add(members, counts[:, None], alpha=decay / (1 - decay))
    ops.add_(codebook, (sums - members * codebook) / ops.clamp(weights, min=1))
    ops.copy_(counts, weights[:, 0] * (1 - decay))
