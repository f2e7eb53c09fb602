"""Layers that mix `[batch, tokens, width]` along time with a state of fixed size.

Their parameters have the names and layouts of Hugging Face's checkpoints. Each can add a residual in its last launch.
Their `new_cache` takes `max_tokens` as attention's does, and has no use for it. With `examples`, as in `Attention`, the
state starts afresh at each example.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.composites.sequences import forgetting
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.caches import StateCache, check_cache
from opwright.nn.hooks import is_observed
from opwright.nn.layers import Linear, MergedLinear, uniform
from opwright.nn.module import Module, Parameter
from opwright.nn.norms import RMSNorm
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32


class CausalConv(Module):
    """A depthwise convolution over time, whose past inputs are the first state of a cache."""

    def __init__(self, channels: int, kernel_size: int, bias: bool, activation: str | None = None) -> None:
        self.activation, self.state_shape = activation, (kernel_size - 1, channels)
        self.weight = uniform((channels, 1, kernel_size), kernel_size)
        self.bias = uniform((channels,), kernel_size) if bias else None

    def forward(self, x: Tensor, cache: StateCache | None, examples: Tensor | None) -> Tensor:
        state = None if cache is None else cache.states[0]
        y, last = ops.causal_conv1d(
            x, self.weight.squeeze(1), self.bias, state=state, activation=self.activation, examples=examples
        )
        if state is not None:
            state.copy_(last)
        return y


def project(layer: Module, projection: Linear, x: Tensor, cache: StateCache | None) -> Tensor:
    """A layer's first projection, with its input and its cache checked."""
    check.tensor(type(layer).__name__, "x", x, check.FLOAT, rank=3)
    projected: Tensor = projection(x)
    if cache is not None:
        check_cache(type(layer).__name__, cache, StateCache, projected)
    return projected


class GatedConv(Module):
    """Projects to twice `hidden`, applies swiglu and, with a `kernel_size`, a causal convolution, and projects back.

    `hidden` defaults to `width`.
    """

    def __init__(
        self, width: int, kernel_size: int | None = None, *, hidden: int | None = None, bias: bool = False
    ) -> None:
        hidden = width if hidden is None else hidden
        self.in_proj = Linear(width, 2 * hidden, bias)
        self.conv = None if kernel_size is None else CausalConv(hidden, kernel_size, bias)
        self.out_proj = Linear(hidden, width, bias)

    def new_cache(self, batch: int, max_tokens: int | None = None) -> StateCache:
        return StateCache(batch) if self.conv is None else StateCache(batch, self.conv.state_shape)

    def forward(
        self,
        x: Tensor,
        *,
        cache: StateCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
    ) -> Tensor:
        gated = ops.swiglu(project(self, self.in_proj, x, cache))
        result: Tensor = self.out_proj(
            gated if self.conv is None else self.conv(gated, cache, examples), residual=residual
        )
        return result


class ShortConv(Module):
    """LFM2's block: projects to `[B, C, x]`, and projects `C * causal_conv1d(B * x)` back."""

    def __init__(self, width: int, kernel_size: int = 3, *, bias: bool = False) -> None:
        self.conv = CausalConv(width, kernel_size, bias)
        self.in_proj = Linear(width, 3 * width, bias)
        self.out_proj = Linear(width, width, bias)

    def new_cache(self, batch: int, max_tokens: int | None = None) -> StateCache:
        return StateCache(batch, self.conv.state_shape)

    def forward(
        self,
        x: Tensor,
        *,
        cache: StateCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
    ) -> Tensor:
        entry, exit, signal = project(self, self.in_proj, x, cache).chunk(3, -1)
        result: Tensor = self.out_proj(exit * self.conv(entry * signal, cache, examples), residual=residual)
        return result


class GatedDeltaNet(Module):
    """Qwen3-Next's linear attention: a causal convolution, the gated delta rule and a gated norm.

    `interleaved` projections hold each key head's share of every part side by side. Otherwise they are Qwen3.5's.
    """

    def __init__(
        self,
        width: int,
        num_key_heads: int,
        num_value_heads: int,
        key_dim: int,
        value_dim: int,
        *,
        kernel_size: int = 4,
        eps: float = 1e-6,
        interleaved: bool = True,
    ) -> None:
        if min(num_key_heads, num_value_heads) <= 0 or num_value_heads % num_key_heads:
            heads = {"num_key_heads": num_key_heads, "num_value_heads": num_value_heads}
            raise check.failure("GatedDeltaNet", "num_key_heads must divide num_value_heads", "value", **heads)
        self.num_key_heads, self.num_value_heads = num_key_heads, num_value_heads
        self.key_dim, self.value_dim, self.eps = key_dim, value_dim, eps
        keys, values = num_key_heads * key_dim, num_value_heads * value_dim
        self.conv1d = CausalConv(2 * keys + values, kernel_size, bias=False, activation="silu")
        self.interleaved = interleaved
        if interleaved:
            self.in_proj_qkvz = Linear(width, 2 * keys + 2 * values, bias=False)
            self.in_proj_ba = Linear(width, 2 * num_value_heads, bias=False)
        else:
            parts = {"qkv": 2 * keys + values, "z": values, "b": num_value_heads, "a": num_value_heads}
            self._sizes = list(parts.values())
            self.in_proj = MergedLinear(width, {f"in_proj_{name}": size for name, size in parts.items()}, bias=False)
        # Heads start with memories of about one to a thousand tokens: steps from 0.001 to 0.1, times rates to 16.
        steps = ops.exp(ops.rand(num_value_heads) * math.log(100) + math.log(0.001))
        self.dt_bias = Parameter(ops.log(ops.exp(steps) - 1))
        self.A_log = Parameter(ops.log(ops.rand(num_value_heads) * 15 + 1))
        self.norm = RMSNorm(value_dim, eps)
        self.out_proj = Linear(values, width, bias=False)

    def new_cache(self, batch: int, max_tokens: int | None = None) -> StateCache:
        return StateCache(batch, self.conv1d.state_shape, (self.num_value_heads, self.key_dim, self.value_dim))

    def forward(
        self,
        x: Tensor,
        *,
        cache: StateCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
    ) -> Tensor:
        qkv, z, b, a = self._projected(x, cache)
        groups, heads, dk, dv = self.num_key_heads, self.num_value_heads, self.key_dim, self.value_dim
        leading, each = x.shape[:2], heads // groups
        mixed = self.conv1d(qkv, cache, examples)
        qk, v = mixed.split([2 * groups * dk, heads * dv], -1)
        # This norm is sqrt(dk) times x / sqrt(sum(x²) + 1e-6).
        unit = ops.rms_norm(qk.view(*leading, 2 * groups, 1, dk), dk, eps=1e-6 / dk) * dk**-0.5
        q, k = (part.expand(*leading, groups, each, dk).flatten(2, 3) for part in unit.chunk(2, 2))
        g = forgetting(-ops.exp(self.A_log.to(float32)) * ops.softplus(a.to(float32) + self.dt_bias), examples)
        state = None if cache is None else cache.states[1]
        o, last = ops.gated_delta_rule(q, k, v.view(*leading, heads, dv), g, ops.sigmoid(b), state=state)
        if state is not None:
            state.copy_(last)
        assert self.norm.weight is not None
        if is_observed(self.norm):
            normed = self.norm(o) * ops.silu(z.reshape(o.shape))
        else:
            normed = ops.gated_rms_norm(o, z.reshape(o.shape), self.norm.weight, self.eps)
        result: Tensor = self.out_proj(normed.flatten(2), residual=residual)
        return result

    def _projected(self, x: Tensor, cache: StateCache | None) -> Sequence[Tensor]:
        """The convolution's input, the norm's gate, and what become beta and the decay."""
        if not self.interleaved:
            return project(self, self.in_proj, x, cache).split(self._sizes, -1)
        projected, groups = project(self, self.in_proj_qkvz, x, cache), self.num_key_heads
        leading, each = x.shape[:2], self.num_value_heads // groups
        sizes = [self.key_dim, self.key_dim, each * self.value_dim, each * self.value_dim]
        *parts, z = projected.view(*leading, groups, sum(sizes)).split(sizes, -1)
        b, a = (part.flatten(2) for part in self.in_proj_ba(x).view(*leading, groups, 2 * each).chunk(2, -1))
        return ops.cat([part.flatten(2) for part in parts], -1), z, b, a
