"""PyTorch's `nn.utils`, and activation checkpointing."""

from opwright import _missing
from opwright.nn.utils import rnn
from opwright.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from opwright.nn.utils.norms import remove_weight_norm, spectral_norm, weight_norm
from opwright.nn.utils.vectors import parameters_to_vector, vector_to_parameters
from opwright.runtime.autograd import checkpoint

__all__ = [
    "checkpoint",
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

_missing.explain(globals())
