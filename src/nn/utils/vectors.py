"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return ops.cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy the vector's elements into the parameters, in order."""
    check.tensor("vector_to_parameters", "vec", vec, check.ANY, rank=1)
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if sum(sizes) != len(vec):
        raise check.failure("vector_to_parameters", f"the parameters have {sum(sizes)} elements", vec=vec)
    with no_grad():
        for parameter, piece in zip(parameters, vec.split(sizes), strict=True):
            parameter.copy_(piece.reshape(parameter.shape))
