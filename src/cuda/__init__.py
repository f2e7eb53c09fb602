"""What programs ask of `torch.cuda` and `torch.accelerator`, answered for the adapter in use."""

from __future__ import annotations

from opwright import _missing
from opwright._public.tensors import BoolTensor as BoolTensor
from opwright._public.tensors import FloatTensor as FloatTensor
from opwright._public.tensors import IntTensor as IntTensor
from opwright._public.tensors import LongTensor as LongTensor
from opwright.cuda import amp as amp
from opwright.runtime import tensor
from opwright.runtime.backends.adapters import is_software
from opwright.runtime.device import current, memory_stats, reset_peak_memory
from opwright.runtime.device import empty_cache as empty_cache
from opwright.runtime.device_names import THE_DEVICE, AnyDevice, DeviceName
from opwright.runtime.dynamic import manual_seed as manual_seed

manual_seed_all = manual_seed


def is_available() -> bool:
    """Whether the adapter is a GPU, of any maker, and not a software one."""
    return not is_software(current().adapter)


def is_bf16_supported() -> bool:
    return True


def device_count() -> int:
    return int(is_available())


def current_accelerator(check_available: bool = False) -> DeviceName | None:
    return THE_DEVICE if is_available() else None


def current_device() -> int:
    return 0


def set_device(device: DeviceName | str | int) -> None:
    DeviceName(device)


def get_device_name(device: AnyDevice = None) -> str:
    return current().adapter.name


def synchronize(device: AnyDevice = None) -> None:
    tensor.synchronize()


def memory_allocated(device: AnyDevice = None) -> int:
    return memory_stats().allocated


def max_memory_allocated(device: AnyDevice = None) -> int:
    return memory_stats().peak


def reset_peak_memory_stats(device: AnyDevice = None) -> None:
    reset_peak_memory()


_missing.explain(globals())
