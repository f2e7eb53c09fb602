"""The errors that opwright raises. Each is also the builtin that a Python programmer would catch."""

from __future__ import annotations


class OpwrightError(Exception):
    """Base of every error that opwright raises."""


class ArgumentError(OpwrightError, ValueError):
    """An argument has a value that the call cannot take."""


class ArgumentTypeError(OpwrightError, TypeError):
    """An argument has the wrong Python type or dtype."""


class OutOfRangeError(OpwrightError, IndexError):
    """An index or a dimension is out of range."""


class IntegerOverflowError(ArgumentError, OverflowError):
    """A value does not fit int32, which stands in for PyTorch's int64."""


class LimitError(OpwrightError, ValueError):
    """A size is past a limit of the adapter or of 32-bit indexing."""


class OutOfMemoryError(OpwrightError, MemoryError):
    """The device has no room for a tensor."""


class DeviceError(OpwrightError, RuntimeError):
    """There is no usable adapter, or the one in use failed."""


class KernelError(OpwrightError, RuntimeError):
    """A kernel's WGSL does not compile."""


class AutogradError(OpwrightError, RuntimeError):
    """A gradient cannot be computed, or a call would make one wrong."""


class AnomalyError(OpwrightError, FloatingPointError):
    """Under `debug.detect_anomaly`, an op gave a value that is not finite."""


class CaptureError(OpwrightError, RuntimeError):
    """A captured function did something that a replay could not repeat."""


class InterfaceError(OpwrightError, ImportError):
    """Generated code needs a newer opwright."""


class MissingPackageError(OpwrightError, ImportError):
    """A feature needs a package from one of opwright's extras."""


class InputFileError(OpwrightError, ValueError):
    """A file or folder that the user named cannot be used."""


class TrainingError(OpwrightError, RuntimeError):
    """A training run cannot go on."""
