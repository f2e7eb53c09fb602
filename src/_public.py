"""The names at the top of the package. `opwright` loads them from here at first use."""

from __future__ import annotations

import builtins
from typing import Any

from opwright.generated.tensor import Tensor as Tensor
from opwright.runtime.autograd import autocast as autocast
from opwright.runtime.autograd import enable_grad as enable_grad
from opwright.runtime.autograd import is_grad_enabled as is_grad_enabled
from opwright.runtime.autograd import no_grad as no_grad
from opwright.runtime.capture import capture as capture
from opwright.runtime.device import empty_cache as empty_cache
from opwright.runtime.device import memory_stats as memory_stats
from opwright.runtime.device import reset_peak_memory as reset_peak_memory
from opwright.runtime.device import set_memory_limit as set_memory_limit
from opwright.runtime.dtypes import DType, bool_
from opwright.runtime.dtypes import bfloat16 as bfloat16
from opwright.runtime.dtypes import float16 as float16
from opwright.runtime.dtypes import float32 as float32
from opwright.runtime.dtypes import int32 as int32
from opwright.runtime.dynamic import Dynamic as Dynamic
from opwright.runtime.dynamic import get_rng_state as get_rng_state
from opwright.runtime.dynamic import manual_seed as manual_seed
from opwright.runtime.dynamic import set_rng_state as set_rng_state
from opwright.runtime.observe.profiler import profile as profile
from opwright.runtime.tensor import from_host
from opwright.runtime.tensor import synchronize as synchronize

bool = bool_


def tensor(data: Any, dtype: DType | None = None, requires_grad: builtins.bool = False) -> Tensor:
    """Copy an array, nested lists, a number or a tensor into a new tensor on the device.

    Without a dtype, float64 narrows to float32, and int64 to int32 if the values fit.
    """
    if isinstance(data, Tensor):
        return data.detach().to(dtype or data.dtype).clone().requires_grad_(requires_grad)
    return from_host(Tensor, data, dtype, requires_grad)
