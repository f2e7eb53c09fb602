"""State-space layers. They take `cache`, `residual` and `examples` as those of `recurrent` do."""

from __future__ import annotations

import math

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.caches import StateCache
from opwright.nn.layers import Linear
from opwright.nn.module import Module
from opwright.nn.norms import RMSNorm
from opwright.nn.parameter import Parameter
from opwright.nn.recurrent import CausalConv, project
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32

_SLOWEST_DECAY = 1e-4


class _GroupedNorm(Module):
    """An RMS norm of each group of features by itself, with a weight for every feature."""

    def __init__(self, width: int, groups: int, eps: float) -> None:
        self.groups, self.size, self.eps, self.weight = groups, width // groups, eps, Parameter(ops.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x.unflatten(2, (self.groups, self.size)), self.size, eps=self.eps).flatten(2) * self.weight


class _StateSpace(Module):
    """What both layers have: their sizes, the bias of each head's step, and the skip `D`."""

    def __init__(
        self, num_heads: int, head_dim: int, state_size: int, groups: int, dt_range: tuple[float, float], floor: float
    ) -> None:
        name = type(self).__name__
        sizes = {"num_heads": num_heads, "head_dim": head_dim, "state_size": state_size, "groups": groups}
        if min(check.integer(name, key, size) for key, size in sizes.items()) <= 0 or num_heads % groups:
            raise check.failure(name, "its sizes must be positive, and groups must divide num_heads", "value", **sizes)
        if len(dt_range) != 2 or not 0 < dt_range[0] <= dt_range[1] < math.inf:
            raise check.failure(name, "dt_range must be two positive numbers, in order", "value", dt_range=dt_range)
        self.num_heads, self.head_dim, self.state_size, self.groups = num_heads, head_dim, state_size, groups
        low, high = map(math.log, dt_range)
        steps = ops.clamp(ops.exp(ops.rand(num_heads) * (high - low) + low), min=floor)
        self.dt_bias = Parameter(steps + ops.log(-ops.expm1(-steps)))  # the inverse of softplus
        self.D = Parameter(ops.ones(num_heads))

    def _steps(self, dt: Tensor) -> Tensor:
        return ops.softplus(dt.to(float32) + self.dt_bias)

    def _by_group(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.groups, x.shape[2] // self.groups)

    def _scan(
        self, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, cache: StateCache | None, **more: Tensor | None
    ) -> Tensor:
        state, x = None if cache is None else cache.states[-1], x.view(*dt.shape, self.head_dim)
        y, last = ops.selective_scan(x, dt, a, b, c, self.D, state=state, **more)
        if state is not None:
            state.copy_(last)
        return y.flatten(2)


class Mamba2(_StateSpace):
    """transformers' `Mamba2Mixer`: a causal convolution, the selective scan, a gate and a norm of each group.

    Each head's first step is drawn from `dt_range`, and is at least `dt_floor`. Every step is clamped to `dt_limit`.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        head_dim: int,
        state_size: int = 128,
        *,
        groups: int = 1,
        kernel_size: int = 4,
        bias: bool = False,
        conv_bias: bool = True,
        eps: float = 1e-5,
        dt_range: tuple[float, float] = (0.001, 0.1),
        dt_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
    ) -> None:
        super().__init__(num_heads, head_dim, state_size, groups, dt_range, dt_floor)
        if len(dt_limit) != 2 or not dt_limit[0] <= dt_limit[1]:
            raise check.failure("Mamba2", "dt_limit must be two numbers, in order", "value", dt_limit=dt_limit)
        self.dt_limit = tuple(dt_limit)
        inner, keys = num_heads * head_dim, groups * state_size
        self.A_log = Parameter(ops.log(ops.arange(1, num_heads + 1).to(float32)))
        self.conv1d = CausalConv(inner + 2 * keys, kernel_size, conv_bias, activation="silu")
        self.in_proj = Linear(width, 2 * inner + 2 * keys + num_heads, bias)
        self.norm = RMSNorm(inner, eps) if groups == 1 else _GroupedNorm(inner, groups, eps)
        self.out_proj = Linear(inner, width, bias)

    def new_cache(self, batch: int, max_tokens: int | None = None) -> StateCache:
        return StateCache(batch, self.conv1d.state_shape, (self.num_heads, self.head_dim, self.state_size))

    def forward(
        self,
        x: Tensor,
        *,
        cache: StateCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
    ) -> Tensor:
        inner, keys = self.num_heads * self.head_dim, self.groups * self.state_size
        gate, mixed, dt = project(self, self.in_proj, x, cache).split([inner, inner + 2 * keys, self.num_heads], -1)
        values, b, c = self.conv1d(mixed, cache, examples).split([inner, keys, keys], -1)
        dt, rates = self._steps(dt), -ops.exp(self.A_log.to(float32))
        if self.dt_limit != (0, math.inf):
            dt = ops.clamp(dt, *self.dt_limit)
        y = self._scan(values, dt, rates, self._by_group(b), self._by_group(c), cache, examples=examples)
        result: Tensor = self.out_proj(self.norm(y * ops.silu(gate)), residual=residual)
        return result


class Mamba3(_StateSpace):
    """Mamba-3 with one input and one output for each head: the scan has the trapezoidal rule and rotations.

    It has no convolution. B and C are normalised and get a bias for each head, each token sets its own rate of decay,
    and the first `rotary_dim` features of the state turn, by default half of them.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        head_dim: int,
        state_size: int = 128,
        *,
        groups: int = 1,
        rotary_dim: int | None = None,
        bias: bool = False,
        eps: float = 1e-5,
        dt_range: tuple[float, float] = (0.001, 0.1),
        dt_floor: float = 1e-4,
    ) -> None:
        super().__init__(num_heads, head_dim, state_size, groups, dt_range, dt_floor)
        turning = state_size // 4 * 2 if rotary_dim is None else check.integer("Mamba3", "rotary_dim", rotary_dim)
        if turning % 2 or not 0 <= turning <= state_size:
            message = "rotary_dim must be even, and from 0 to state_size"
            raise check.failure("Mamba3", message, "value", rotary_dim=rotary_dim, state_size=state_size)
        inner, keys = num_heads * head_dim, groups * state_size
        self._sizes = [inner, inner, keys, keys, num_heads, num_heads, num_heads, turning // 2]
        self.in_proj = Linear(width, sum(self._sizes), bias)
        self.B_norm, self.C_norm = RMSNorm(state_size, eps), RMSNorm(state_size, eps)
        self.B_bias, self.C_bias = (Parameter(ops.ones(num_heads, state_size)) for _ in range(2))
        self.out_proj = Linear(inner, width, bias)

    def new_cache(self, batch: int, max_tokens: int | None = None) -> StateCache:
        return StateCache(batch, (2, self.num_heads, self.head_dim, self.state_size))

    def forward(
        self,
        x: Tensor,
        *,
        cache: StateCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
    ) -> Tensor:
        gate, values, b, c, dt, rates, share, turns = project(self, self.in_proj, x, cache).split(self._sizes, -1)
        b, c = self._by_head(b, self.B_norm, self.B_bias), self._by_head(c, self.C_norm, self.C_bias)
        rates = -ops.clamp(ops.softplus(rates.to(float32)), min=_SLOWEST_DECAY)
        angles = (math.pi * ops.tanh(turns.to(float32))).unsqueeze(2).expand(*dt.shape, turns.shape[2])
        more = {"examples": examples, "trapezoid": ops.sigmoid(share), "angles": angles}
        y = self._scan(values, self._steps(dt), rates, b, c, cache, **more)
        result: Tensor = self.out_proj(y * ops.silu(gate), residual=residual)
        return result

    def _by_head(self, x: Tensor, norm: Module, bias: Tensor) -> Tensor:
        normed: Tensor = norm(self._by_group(x))
        return (normed.unsqueeze(3) + bias.view(self.groups, -1, self.state_size)).flatten(2, 3)
