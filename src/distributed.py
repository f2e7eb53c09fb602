"""What a program asks `torch.distributed` before it settles for one process."""

from opwright import _missing


def is_available() -> bool:
    return False


is_initialized = is_available

_missing.explain(globals(), "there are no process groups, and a process has one device")
