"""What a program wraps its model in, where it might find several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opwright import _missing
from opwright.nn.module import Module
from opwright.runtime.device_names import DeviceName

__all__ = ["DataParallel"]
_Name = DeviceName | str | int


class DataParallel(Module):
    """Calls its module, as PyTorch's does with one device. The names in its state dict start with "module."."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[_Name] | None = None,
        output_device: _Name | None = None,
        dim: int = 0,
    ) -> None:
        for device in (*(device_ids or ()), output_device or 0):
            DeviceName(device)
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


_missing.explain(globals(), "a process has one device")
