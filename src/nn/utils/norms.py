"""Weights that are computed from other parameters before each call of their module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.convolution import ConvTranspose1d, ConvTranspose2d
from opwright.nn.hooks import Handle
from opwright.nn.module import Module
from opwright.nn.parameter import Parameter
from opwright.runtime.autograd import autocast, no_grad
from opwright.runtime.calls import check
from opwright.runtime.state import local

M = TypeVar("M", bound=Module)


@dataclass(frozen=True, eq=False)
class _Computed:
    """A hook that assigns the module's attribute `name`."""

    name: str
    kept: Tensor
    """What a captured call leaves in that attribute, since a replay cannot store a tensor that it made."""

    def compute(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, _: Any) -> None:
        setattr(module, self.name, self.compute(module))

    def after(self, module: Module, *_: Any) -> None:
        if local.recorder is not None:
            setattr(module, self.name, self.kept.copy_(getattr(module, self.name).detach()))

    def replace(self, module: Module, parameters: dict[str, Parameter], first: Tensor) -> None:
        delattr(module, self.name)
        for suffix, parameter in parameters.items():
            module.register_parameter(f"{self.name}_{suffix}", parameter)
        setattr(module, self.name, first)
        module.register_forward_pre_hook(self)
        module.register_forward_hook(self.after)


@dataclass(frozen=True, eq=False)
class _WeightNorm(_Computed):
    dim: int | None

    def lengths(self, v: Tensor) -> Tensor:
        if self.dim is None:
            return ops.norm(v)
        others = [d for d in range(v.ndim) if d != self.dim]
        return ops.norm(v, 2, others, keepdim=True) if others else v.abs()

    def compute(self, module: Module) -> Tensor:
        g, v = (module.get_parameter(f"{self.name}_{suffix}") for suffix in "gv")
        return v * (g / self.lengths(v))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a direction, `NAME_v`, and a length for each slice along `dim`, `NAME_g`.

    With a `dim` of None, or as in PyTorch of -1, there is one length.
    """
    weight = module.get_parameter(name).detach()
    dim = None if dim in (None, -1) else check.dim("weight_norm", "dim", dim, weight.ndim)
    hook = _WeightNorm(name, weight.clone(), dim)
    hook.replace(module, {"g": Parameter(hook.lengths(weight)), "v": Parameter(weight)}, hook.kept)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight one parameter again."""
    for hook in module._call_hooks:
        if isinstance(hook.function, _WeightNorm) and hook.function.name == name:
            setattr(module, name, Parameter(hook.function.compute(module).detach()))
            for suffix in "gv":
                delattr(module, f"{name}_{suffix}")
            for one in module._call_hooks:
                if one.function in (hook.function, hook.function.after):
                    Handle(module, one).remove()
            return module
    raise check.failure("remove_weight_norm", "weight_norm was not applied to it", name=name)


@dataclass(frozen=True, eq=False)
class _SpectralNorm(_Computed):
    dim: int
    iterations: int
    eps: float

    def unit(self, x: Tensor) -> Tensor:
        return ops.normalize(x, dim=0, eps=self.eps)

    @autocast(False)
    def compute(self, module: Module) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = ops.reshape(ops.movedim(weight, self.dim, 0), len(u), -1)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(self.unit(ops.mv(matrix.T, u)))
                u.copy_(self.unit(ops.mv(matrix, v)))
        # Copies, since a discriminator is called again before its backward pass.
        return ops.div(weight, ops.dot(u.clone(), ops.mv(matrix, v.clone())))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight, now `NAME_orig`, by its largest singular value. Each call in training refines the estimate."""
    if check.integer("spectral_norm", "n_power_iterations", n_power_iterations) <= 0:
        raise check.failure("spectral_norm", "n_power_iterations must be positive", given=n_power_iterations)
    weight = module.get_parameter(name)
    dim = int(isinstance(module, ConvTranspose1d | ConvTranspose2d)) if dim is None else dim
    dim = check.dim("spectral_norm", "dim", dim, weight.ndim)
    hook = _SpectralNorm(name, ops.zeros_like(weight), dim, n_power_iterations, eps)
    for suffix, size in (("u", weight.shape[dim]), ("v", weight.numel() // weight.shape[dim])):
        module.register_buffer(f"{name}_{suffix}", hook.unit(ops.randn(size, dtype=weight.dtype)))
    hook.replace(module, {"orig": weight}, weight.detach())  # so that an initialiser that follows still reaches it
    return module
