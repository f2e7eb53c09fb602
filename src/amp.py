"""PyTorch's `torch.amp`. Our mixed precision keeps float32's range, so no loss needs scaling."""

from __future__ import annotations

from typing import Any, TypeVar

from opwright.runtime.autograd import autocast

__all__ = ["GradScaler", "autocast"]
T = TypeVar("T")


class GradScaler:
    """A scaler whose scale is always 1, and which skips no step."""

    def __init__(self, *args: Any, enabled: bool = True, **settings: Any) -> None:
        self._enabled = enabled

    def scale(self, outputs: T) -> T:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
