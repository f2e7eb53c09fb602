"""What a layer remembers between calls while decoding.

A layer's `new_cache` makes one. It lives on the device and changes in place, so a captured step can use it. It is
outside autograd: call the layer under `no_grad`.
"""

from __future__ import annotations

from collections.abc import Sequence

from opwright.composites import tables
from opwright.errors import AutogradError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.rotary import Rotation
from opwright.runtime.attributes import Tracked
from opwright.runtime.calls import check, functions
from opwright.runtime.dtypes import DType, float32


def check_cache(layer: str, cache: object, kind: type[PagedCache | StateCache], x: Tensor) -> None:
    if not isinstance(cache, kind):
        raise check.failure(layer, "cache must come from this layer's new_cache", "type", cache=type(cache).__name__)
    if cache.batch != len(x):
        raise check.failure(layer, "the cache is for another batch size", batch=cache.batch, x=x)
    if x.requires_grad:
        raise AutogradError(f"{layer}: a cache is outside autograd; call the layer under opwright.no_grad()")


class PagedCache(Tracked):
    """One attention layer's keys and values. Past `max_tokens`, rounded up to whole pages, it raises IndexError."""

    def __init__(
        self, batch: int, max_tokens: int, kv_heads: int, head_dim: int, *, page_size: int = 16, dtype: DType = float32
    ) -> None:
        sizes = {"batch": batch, "max_tokens": max_tokens, "page_size": page_size}
        if min(check.integer("PagedCache", name, size) for name, size in sizes.items()) <= 0:
            raise check.failure("PagedCache", "its sizes must be positive", "value", **sizes)
        pages = -(-max_tokens // page_size)
        self.batch, self.max_tokens = batch, max_tokens
        shape = (batch * pages, page_size, kv_heads, head_dim)
        self.key_pages, self.value_pages = ops.full(shape, 0.0, dtype=dtype), ops.full(shape, 0.0, dtype=dtype)
        self.page_table = functions.table(Tensor, tables.consecutive, batch, pages)  # one for all layers
        self.lengths = ops.full((batch,), 0)
        self._leads = True

    def _follow(self, leader: PagedCache) -> None:
        """Share the lengths of an earlier layer's cache, which has counted each new token before this one sees it."""
        self.lengths, self._leads = leader.lengths, False

    def positions(self, tokens: int) -> Tensor:
        """`[batch, tokens]`: where so many new tokens will stand."""
        return self._positions_from(self.lengths, tokens) if self._leads else self._latest(tokens)

    def _latest(self, tokens: int) -> Tensor:
        """Where the last tokens that were counted stand."""
        return self._positions_from(self.lengths - tokens, tokens)

    def _positions_from(self, lengths: Tensor, tokens: int) -> Tensor:
        lengths = lengths.view(self.batch, 1)
        return lengths if tokens == 1 else lengths + ops.arange(tokens)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float | None = None, window: int | None = None) -> Tensor:
        """Append new tokens, each of `[batch, heads, tokens, head_dim]`, and attend from them."""
        self._append(k, v)
        return self._attend(q, scale, window)

    def _append(self, k: Tensor, v: Tensor) -> None:
        self._count(k.shape[2])
        ops.paged_append(self.key_pages, self.value_pages, k, v, self.page_table, self.lengths)

    def _append_rotated(self, packed: Tensor, rotation: Rotation) -> Tensor:
        """Takes `[batch, tokens, heads of q, k and v, head_dim]` before its rotation, and returns the queries."""
        self._count(packed.shape[1])
        pages = self.key_pages, self.value_pages
        theta_base, speeds = rotation.theta_base, rotation.speeds_for(self.max_tokens)
        return ops.rope_append(*pages, packed, self.page_table, self.lengths, theta_base, speeds, rotation.amplitude)

    def _count(self, tokens: int) -> None:
        if self._leads:
            self.lengths.add_(tokens)

    def _attend(
        self,
        q: Tensor,
        scale: float | None,
        window: int | None,
        softcap: float | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        pages = self.key_pages, self.value_pages, self.page_table, self.lengths
        return ops.paged_attention(q, *pages, scale=scale, window=window, softcap=softcap, sinks=sinks)

    def reset(self) -> None:
        self.lengths.zero_()


class StateCache(Tracked):
    """The states of a layer that needs a fixed amount of memory, however long the sequence."""

    def __init__(self, batch: int, *shapes: Sequence[int]) -> None:
        self.batch = batch
        self.states = [ops.zeros(batch, *shape) for shape in shapes]

    def reset(self) -> None:
        for state in self.states:
            state.zero_()
