"""The open device: its pool of buffers, its stream of launches, and its compiled kernels."""

from opwright.runtime.device.device import (
    Device,
    current,
    empty_cache,
    facts,
    memory_stats,
    reset_peak_memory,
    set_memory_limit,
)

__all__ = ["Device", "current", "empty_cache", "facts", "memory_stats", "reset_peak_memory", "set_memory_limit"]
