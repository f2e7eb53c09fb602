"""Batches of sequences of unequal lengths."""

from __future__ import annotations

from collections.abc import Iterable

from opwright import _missing
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check

__all__ = ["pad_sequence"]


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors of `[length, ...]` as `[longest, batch, ...]`, or with `batch_first` as `[batch, longest, ...]`."""
    left = check.choice("pad_sequence", "padding_side", padding_side, ("left", "right")) == "left"
    if not (listed := check.tensors("pad_sequence", "sequences", list(sequences), check.ANY)):
        raise check.failure("pad_sequence", "sequences cannot be empty")
    longest = max(map(len, listed))

    def padded(x: Tensor) -> Tensor:
        lacking = longest - len(x)
        return ops.pad(x, (0, 0) * (x.ndim - 1) + ((lacking, 0) if left else (0, lacking)), value=padding_value)

    return ops.stack([padded(x) for x in listed], int(not batch_first))


_missing.explain(globals())
