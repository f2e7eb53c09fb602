"""Mixtures of experts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from opwright.composites.quantized import Quantized, Weight, arguments_of
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.blocks import GatedMLP
from opwright.nn.hooks import is_observed
from opwright.nn.layers import Linear, uniform
from opwright.nn.module import Module, Parameter
from opwright.plans import experts as plans
from opwright.runtime.autograd import autocast, is_grad_enabled, no_grad
from opwright.runtime.calls import check
from opwright.runtime.device import facts
from opwright.runtime.dtypes import bfloat16

_PROJECTIONS = ("gate_up_proj", "down_proj")
_LAYOUTS = ("stacked", "transposed", "separate")


class LowRank(NamedTuple):
    """Adds `up @ down` to each expert's matrix."""

    down: Tensor
    up: Tensor


class GroupedLinear(Module):
    """A linear layer for each group of rows, with `weight` of `[groups, out_features, in_features]`."""

    _quantizable: tuple[str, ...] = ("weight",)

    def __init__(self, groups: int, in_features: int, out_features: int, bias: bool = True) -> None:
        self.groups, self.in_features, self.out_features = groups, in_features, out_features
        self.weight: Weight = uniform((groups, out_features, in_features), in_features)
        self.bias = Parameter(ops.zeros(groups, out_features)) if bias else None

    def forward(self, input: Tensor, offsets: Tensor, *, residual: Tensor | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        if isinstance(weight, Quantized):
            values, scales, format = weight.values, weight.scales, weight.format
            return ops.quantized_grouped_linear(input, values, scales, format, offsets, bias, residual=residual)
        return ops.grouped_linear(input, weight, offsets, bias, residual=residual)

    def extra_repr(self) -> str:
        return f"{self.groups}, {self.in_features}, {self.out_features}, bias={self.bias is not None}"


class Experts(Module):
    """Gated MLPs, of which each token takes a weighted few: `forward(x, experts, weights)`, as `moe_route` gives those.

    Args:
        activation: as in `swiglu`; or "clamped", for `clamped_swiglu` with `alpha` and `limit`.
        layout: how a state dict shows the weights. "stacked" has `gate_up_proj` and `down_proj`, each
            `[experts, out, in]`, with `gate_up_proj_bias` and `down_proj_bias`. "transposed" is the same with
            `[experts, in, out]`. "separate" has `0.gate_proj.weight`, `0.up_proj.weight` and so on.
    """

    def __init__(
        self,
        num_experts: int,
        width: int,
        hidden: int,
        *,
        activation: str = "silu",
        alpha: float = 1.702,
        limit: float = 7.0,
        bias: bool = False,
        layout: str = "stacked",
    ) -> None:
        if check.integer("Experts", "num_experts", num_experts) <= 0:
            raise check.failure("Experts", "num_experts must be positive", num_experts=num_experts)
        if activation not in ("silu", "gelu_tanh", "clamped"):
            raise check.failure("Experts", "activation must be silu, gelu_tanh or clamped", activation=activation)
        if layout not in _LAYOUTS:
            raise check.failure("Experts", f"layout must be one of {', '.join(_LAYOUTS)}", layout=layout)
        self.num_experts, self.layout = num_experts, layout
        self.activation, self.alpha, self.limit = activation, alpha, limit
        self.gate_up_proj = GroupedLinear(num_experts, width, 2 * hidden, bias)
        self.down_proj = GroupedLinear(num_experts, hidden, width, bias)

    def forward(
        self,
        x: Tensor,
        experts: Tensor,
        weights: Tensor,
        *,
        residual: Tensor | None = None,
        updates: Mapping[str, LowRank] | None = None,
    ) -> Tensor:
        self._check(x, experts, weights, residual)
        first, second = ((updates or {}).get(name) for name in _PROJECTIONS)
        if not is_observed(self.gate_up_proj, self.down_proj):  # only the plain path calls them
            if not is_grad_enabled() and plans.are_few(experts.numel(), self.num_experts):
                return self._by_route(x, experts, weights, first, second, residual)
            layer = self.gate_up_proj
            both = bool(updates) and layer.bias is not None
            if plans.suit_units(experts.numel(), layer.groups, layer.out_features, layer.in_features, both, facts()):
                return self._on_units(x, experts, weights, first, second, residual)
        _, offsets, routes, rows = ops.moe_plan(experts, self.num_experts)

        def project(layer: Module, input: Tensor, update: LowRank | None) -> Tensor:
            added = update and ops.grouped_linear(ops.grouped_linear(input, update.down, offsets), update.up, offsets)
            result: Tensor = layer(input, offsets, residual=added)
            return result

        hidden = self._gate(project(self.gate_up_proj, ops.moe_gather(x, routes, rows), first))
        return ops.moe_combine(project(self.down_proj, hidden, second), routes, rows, weights, residual=residual)

    def _check(self, x: Tensor, experts: Tensor, weights: Tensor, residual: Tensor | None) -> None:
        check.tensor("Experts", "x", x, check.FLOAT, min_rank=1)
        check.tensor("Experts", "experts", experts, check.INT32, rank=x.ndim)
        check.tensor("Experts", "weights", weights, check.FLOAT)
        if x.shape != (*experts.shape[:-1], self.gate_up_proj.in_features) or weights.shape != experts.shape:
            message = f"x must be [..., {self.gate_up_proj.in_features}], and experts and weights [..., k]"
            raise check.failure("Experts", message, x=x, experts=experts, weights=weights)
        if residual is not None and residual.shape != x.shape:
            raise check.failure("Experts", "residual must have x's shape", x=x, residual=residual)

    def _by_route(
        self,
        x: Tensor,
        experts: Tensor,
        weights: Tensor,
        first: LowRank | None,
        second: LowRank | None,
        residual: Tensor | None,
    ) -> Tensor:
        """Three launches, which read only the chosen experts."""

        def project(layer: GroupedLinear, input: Tensor, update: LowRank | None, activation: str = "none") -> Tensor:
            added = update and ops.routed_linear(ops.routed_linear(input, update.down, experts), update.up, experts)
            values, scales, format = arguments_of(layer.weight)
            return ops.routed_linear(
                input, values, experts, layer.bias, addend=added, activation=activation, scales=scales, format=format
            )

        if self.activation == "clamped":
            hidden = self._gate(project(self.gate_up_proj, x.unsqueeze(-2), first))
        else:
            hidden = project(self.gate_up_proj, x.unsqueeze(-2), first, self.activation)
        k, width = experts.shape[-1], x.shape[-1]
        outputs = project(self.down_proj, hidden, second).view(-1, k, width)
        addend = None if residual is None else residual.reshape(-1, 1, width)
        return ops.gemm(weights.reshape(-1, 1, k), outputs, x.dtype, addend=addend).view(x.shape)

    def _on_units(
        self,
        x: Tensor,
        experts: Tensor,
        weights: Tensor,
        first: LowRank | None,
        second: LowRank | None,
        residual: Tensor | None,
    ) -> Tensor:
        one, two = arguments_of(self.gate_up_proj.weight), arguments_of(self.down_proj.weight)
        settings = self.activation, self.alpha, self.limit, bfloat16
        down_1, up_1 = first or (None, None)
        down_2, up_2 = second or (None, None)
        others = self.gate_up_proj.bias, down_1, up_1, self.down_proj.bias, down_2, up_2, residual
        return ops.mixed_experts(x, experts, weights, *settings, one[0], two[0], *others, *one[1:], *two[1:])

    def _gate(self, projected: Tensor) -> Tensor:
        if self.activation == "clamped":
            return ops.clamped_swiglu(projected, self.alpha, self.limit)
        return ops.swiglu(projected, activation=self.activation)

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        prefix = path and f"{path}."
        for name, stack in super()._state(""):
            projection, kind = name.split(".", 1)
            if self.layout == "separate":
                yield from self._separate(prefix, projection, kind, stack)
            elif kind == "weight":
                yield prefix + projection, stack.mT if self.layout == "transposed" else stack
            else:  # a bias, or a quantised weight's tensors, which are never transposed
                yield prefix + projection + ("_bias" if kind == "bias" else kind.removeprefix("weight")), stack

    def _separate(self, prefix: str, projection: str, kind: str, stack: Tensor) -> Iterator[tuple[str, Tensor]]:
        parts = {projection: stack}
        if projection == "gate_up_proj":
            halves = (stack[:, ::2], stack[:, 1::2]) if self.activation == "clamped" else stack.chunk(2, 1)
            parts = dict(zip(("gate_proj", "up_proj"), halves, strict=True))
        for part, matrices in parts.items():
            yield from ((f"{prefix}{i}.{part}.{kind}", matrices[i]) for i in range(self.num_experts))

    def extra_repr(self) -> str:
        return f"activation={self.activation}"


class LoRAExperts(Module):
    """LoRA on each of `base`'s experts, as PEFT's `target_parameters`. It freezes `base`, and B starts at zero.

    `alpha` defaults to `rank`. In a state dict the base keeps its names, and the rest has PEFT's names and shapes.
    """

    def __init__(
        self, base: Experts, rank: int, alpha: float | None = None, *, parts: Collection[str] = _PROJECTIONS
    ) -> None:
        if not isinstance(base, Experts):
            raise check.failure("LoRAExperts", "base must be an nn.Experts", "type", base=type(base).__name__)
        if check.integer("LoRAExperts", "rank", rank) <= 0:
            raise check.failure("LoRAExperts", "rank must be positive", rank=rank)
        if not (parts and set(parts) <= set(_PROJECTIONS)):
            raise check.failure("LoRAExperts", f"parts must be among {' and '.join(_PROJECTIONS)}", parts=list(parts))
        self.rank, self.alpha = rank, check.real("LoRAExperts", "alpha", rank if alpha is None else alpha)
        self.parts = tuple(name for name in _PROJECTIONS if name in parts)
        self.base = base.requires_grad_(False)
        self.lora_A, self.lora_B = Module(), Module()
        for name in self.parts:
            layer = getattr(base, name)
            setattr(self.lora_A, name, uniform((layer.groups, rank, layer.in_features), layer.in_features))
            # In this order, both PEFT's matrix and each expert's are views.
            setattr(self.lora_B, name, Parameter(ops.zeros(rank, layer.groups, layer.out_features)))

    def _update(self, name: str) -> LowRank:
        up = getattr(self.lora_B, name)
        scaled = up if self.alpha == self.rank else up * (self.alpha / self.rank)
        return LowRank(getattr(self.lora_A, name), scaled.permute(1, 2, 0))

    def forward(self, x: Tensor, experts: Tensor, weights: Tensor, *, residual: Tensor | None = None) -> Tensor:
        updates = {name: self._update(name) for name in self.parts}
        result: Tensor = self.base(x, experts, weights, residual=residual, updates=updates)
        return result

    def merge(self) -> Experts:
        """Add the update into `base`, rounded to its dtype, and return that. B goes back to zero."""
        if any(isinstance(getattr(self.base, name).weight, Quantized) for name in self.parts):
            raise check.failure("LoRAExperts.merge", "the weights are quantised; merge into the 16-bit ones")
        with no_grad():
            for name in self.parts:
                down, up = self._update(name)
                getattr(self.base, name).weight.add_(up @ down)
                getattr(self.lora_B, name).zero_()
        return self.base

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        yield from self.base._state(path)
        for depth, name in enumerate(reversed(self.parts)):  # PEFT wraps the experts once for each part
            prefix = (path and f"{path}.") + "base_layer." * depth
            yield f"{prefix}lora_A.weight", getattr(self.lora_A, name).flatten(0, 1)
            yield f"{prefix}lora_B.weight", getattr(self.lora_B, name).flatten(0, 1).mT

    def extra_repr(self) -> str:
        return f"rank={self.rank}, alpha={self.alpha}"


class Router(Module):
    """Not a `Linear`, so it is neither quantised nor adapted. It keeps to float32, as rounding changes routes."""

    def __init__(self, width: int, num_experts: int, bias: bool) -> None:
        self.weight = uniform((num_experts, width), width)
        self.bias = uniform((num_experts,), width) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        with autocast(False):
            return ops.linear(x, self.weight, self.bias)


class MoE(Module):
    """A mixture of experts, in the place of a `GatedMLP`. `gate` sends each token to `k` of `experts`, and drops none.

    Args:
        experts: an `Experts`.
        normalize: as in `moe_route`.
        router_bias: whether `gate` has a bias.
        shared_hidden: the hidden size of `shared_expert`, which every token passes through. With 0 there is none.
        shared_gate: whether its output is scaled by the sigmoid of `shared_expert_gate`.
    """

    def __init__(
        self,
        experts: Experts,
        k: int,
        *,
        normalize: bool = True,
        router_bias: bool = False,
        shared_hidden: int = 0,
        shared_gate: bool = False,
    ) -> None:
        if not isinstance(experts, Experts):
            raise check.failure("MoE", "experts must be an nn.Experts", "type", experts=type(experts).__name__)
        if not 0 < check.integer("MoE", "k", k) <= experts.num_experts:
            raise check.failure("MoE", "k must be from 1 to the number of experts", k=k)
        if shared_gate and not shared_hidden:
            raise check.failure("MoE", "shared_gate needs a shared expert")
        if shared_hidden and experts.activation == "clamped":
            raise check.failure("MoE", "a shared expert cannot have the clamped activation")
        width = experts.gate_up_proj.in_features
        self.k, self.normalize = k, normalize
        self.gate = Router(width, experts.num_experts, router_bias)
        self.experts: Module = experts
        self.shared_expert = GatedMLP(width, shared_hidden, activation=experts.activation) if shared_hidden else None
        self.shared_expert_gate = Linear(width, 1, bias=False) if shared_gate else None

    def forward(self, x: Tensor, *, logits: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
        """`logits` is `self.gate(x)`, from a caller that also wants it for `load_balancing_loss`."""
        weights, experts = ops.moe_route(self.gate(x) if logits is None else logits, self.k, self.normalize)
        if self.shared_expert is not None and self.shared_expert_gate is not None:
            shared = self.shared_expert(x) * self.shared_expert_gate(x).sigmoid()
            residual = shared if residual is None else shared + residual
        elif self.shared_expert is not None:
            residual = self.shared_expert(x, residual=residual)
        result: Tensor = self.experts(x, experts, weights, residual=residual)
        return result

    def load_balancing_loss(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        return ops.load_balancing_loss(logits, self.k, mask)

    def extra_repr(self) -> str:
        return f"k={self.k}, normalize={self.normalize}"
