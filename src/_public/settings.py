"""PyTorch's switches that cannot change a result here, so that a program may set them."""

from __future__ import annotations

from typing import Any

from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float32

__all__ = [
    "compile",
    "get_default_dtype",
    "set_default_device",
    "set_default_dtype",
    "set_float32_matmul_precision",
    "set_num_threads",
    "use_deterministic_algorithms",
]


def compile(model: Any = None, **options: Any) -> Any:
    """The model or function itself. `capture` is what takes the host's time out of a step."""
    return compile if model is None else model


def get_default_dtype() -> DType:
    return float32


def set_default_dtype(d: DType) -> None:
    if d is not float32:
        raise check.failure(
            "set_default_dtype", "it stays float32; pass dtype=, or convert a model with Module.to", d=d
        )


def set_default_device(device: object) -> None:
    check.device("set_default_device", "device", device)


def set_float32_matmul_precision(precision: str) -> None:
    """Products keep all of float32's precision, except under `autocast`."""
    check.choice("set_float32_matmul_precision", "precision", precision, ("highest", "high", "medium"))


def set_num_threads(count: int) -> None:
    """No arithmetic runs on the host's threads."""
    check.integer("set_num_threads", "count", count)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Every op is deterministic."""
    check.boolean("use_deterministic_algorithms", "mode", mode)
