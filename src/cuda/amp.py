"""The older spelling of `opwright.amp`."""

from __future__ import annotations

from opwright import amp
from opwright.amp import GradScaler
from opwright.runtime.dtypes import DType

__all__ = ["GradScaler", "autocast"]


def autocast(enabled: bool = True, dtype: DType | None = None) -> amp.autocast:
    return amp.autocast(dtype=dtype, enabled=enabled)
