"""The names at the top of the package, with every public op. `opwright` loads them from here at first use."""

from __future__ import annotations

import math

from opwright._public.modes import *  # noqa: F403
from opwright._public.settings import *  # noqa: F403
from opwright._public.tensors import *  # noqa: F403
from opwright.generated import *  # noqa: F403
from opwright.generated.tensor import Tensor as Tensor
from opwright.runtime import device_names, dtypes
from opwright.runtime.autograd import autocast as autocast
from opwright.runtime.autograd import is_grad_enabled as is_grad_enabled
from opwright.runtime.autograd.modes import set_grad_enabled as set_grad_enabled
from opwright.runtime.capture import capture as capture
from opwright.runtime.device import empty_cache as empty_cache
from opwright.runtime.device import memory_stats as memory_stats
from opwright.runtime.device import reset_peak_memory as reset_peak_memory
from opwright.runtime.device import set_memory_limit as set_memory_limit
from opwright.runtime.dtypes import finfo as finfo
from opwright.runtime.dtypes import iinfo as iinfo
from opwright.runtime.dynamic import Dynamic as Dynamic
from opwright.runtime.dynamic import Generator as Generator
from opwright.runtime.dynamic import default_generator as default_generator
from opwright.runtime.dynamic import get_rng_state as get_rng_state
from opwright.runtime.dynamic import initial_seed as initial_seed
from opwright.runtime.dynamic import manual_seed as manual_seed
from opwright.runtime.dynamic import seed as seed
from opwright.runtime.dynamic import set_rng_state as set_rng_state
from opwright.runtime.observe.profiler import profile as profile
from opwright.runtime.tensor import synchronize as synchronize
from opwright.runtime.tensor.conversions import MEMORY_FORMATS

device = device_names.DeviceName
dtype = dtypes.DType
Size = tuple  # type: ignore[type-arg]
float32 = float = dtypes.float32
float16 = half = dtypes.float16
bfloat16 = dtypes.bfloat16
int32 = int = int64 = long = dtypes.int32
bool = dtypes.bool_
inf, nan, pi, e = math.inf, math.nan, math.pi, math.e
contiguous_format, preserve_format, channels_last = MEMORY_FORMATS
