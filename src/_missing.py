"""Errors for the names of PyTorch's that opwright lacks, with the nearest thing that it has."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, NoReturn

_INSTEAD = {
    "double float64 DoubleTensor": "the widest float is float32",
    "uint8 int8 int16 short byte char ByteTensor": "use int32, or bool for a mask",
    "complex complex64 complex128 cfloat polar view_as_complex view_as_real": (
        "there are no complex numbers; for rotary positions use rope"
    ),
    "CUDAGraph graph": "use opwright.capture",
    "DistributedSampler SyncBatchNorm": "a process has one device",
    "profiler Event": "use opwright.profile",
    "func vmap": "write the batch dimension out, and use autograd.grad for gradients",
    "median quantile kthvalue mode": "use sort or topk",
    "tensordot kron": "use einsum",
    "scatter_reduce index_reduce": "use scatter_add or index_add",
    "grid_sample affine_grid": "use interpolate for a regular grid, or gather",
    "fold Fold": "use conv_transpose2d, or unpatchify for patches that do not overlap",
    "fft stft istft": "there are no complex numbers, and no transforms",
    "histc histogram": "use bucketize, then bincount",
    "parametrizations": "use nn.utils.weight_norm or nn.utils.spectral_norm",
    "swa_utils": "keep a copy of the model, and move its parameters with lerp_",
    "LazyLinear LazyConv1d LazyConv2d LazyBatchNorm1d LazyBatchNorm2d": "give the layer its number of inputs",
    "onnx export": "nothing is exported; opwright.save writes weights that other libraries read",
    "set_detect_anomaly detect_anomaly": "use opwright.debug.detect_anomaly",
    "conv3d Conv3d conv_transpose3d ConvTranspose3d max_pool3d MaxPool3d avg_pool3d AvgPool3d": (
        "convolutions and pools have one or two dimensions"
    ),
    "embedding_bag EmbeddingBag": "use embedding, then sum or mean",
    "data_ptr storage untyped_storage": "device memory has no address; use numpy for the values",
    "Adagrad Adamax NAdam RAdam LBFGS": "use AdamW, Adam, SGD, RMSprop or Muon, or subclass Optimizer",
}
_ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


def refuse(owner: str, name: str, names: Iterable[str], advice: str | None = None) -> NoReturn:
    advice = advice or _ADVICE.get(name)
    if advice is None and not name.startswith("_"):
        public = [one for one in names if not one.startswith("_")]
        advice = next((f"the nearest is {one}" for one in difflib.get_close_matches(name, public, 1, 0.7)), None)
    raise AttributeError(f"{owner} has no attribute {name!r}{f': {advice}' if advice else ''}")


def explain(module: dict[str, Any], advice: str | None = None) -> None:
    """Have the module with these globals explain the names that it lacks, with `advice` if one serves for all."""
    module["__getattr__"] = lambda name: refuse(module["__name__"], name, module.get("__all__", module), advice)


def attribute(name: str) -> Any:
    """A property that explains itself away. A class's `__getattr__` would slow the reading of all its attributes."""
    return property(lambda self: refuse(type(self).__name__, name, ()))
