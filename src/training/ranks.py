"""The processes of a data-parallel job. Started without mpiexec, there is one, and MPI is never loaded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from opwright._files import optional_package
from opwright.errors import TrainingError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.tensor import from_host

T = TypeVar("T")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
BUCKET_ELEMENTS = 1 << 23


class Ranks:
    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._world: Any = None
        launched = max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)
        if launched == 1 and "PMIX_RANK" not in os.environ:
            return
        self._mpi = optional_package("mpi4py.MPI", "mpi", "running under mpiexec")
        self._world = self._mpi.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        if self.size < launched:
            raise TrainingError(f"mpiexec started {launched} ranks, but mpi4py sees {self.size}: it uses another MPI")
        os.environ.setdefault("OPWRIGHT_GPU", str(self._world.Split_type(self._mpi.COMM_TYPE_SHARED).rank))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value] if self.size == 1 else list(self._world.allgather(value))

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks. One bucket travels while the next is read from the device."""
        travelling: list[tuple[list[Tensor], Any, Any]] = []
        for bucket in _buckets(tensors):
            values = np.array(ops.cat([tensor.flatten() for tensor in bucket]).numpy(), np.float32)
            travelling.append((bucket, values, self._world.Iallreduce(self._mpi.IN_PLACE, values)))
            if len(travelling) > 1:
                _land(*travelling.pop(0))
        for last in travelling:
            _land(*last)

    def abort(self, status: int) -> None:
        """End every rank, since the others would wait for this one for ever."""
        if self.size > 1:
            self._world.Abort(status)


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if bucket and size + tensor.numel() > BUCKET_ELEMENTS:
            yield bucket
            bucket, size = [], 0
        bucket.append(tensor)
        size += tensor.numel()
    yield bucket


def _land(bucket: list[Tensor], values: Any, request: Any) -> None:
    request.Wait()
    for tensor, part in zip(bucket, from_host(Tensor, values).split([x.numel() for x in bucket]), strict=True):
        tensor.copy_(part.view(tensor.shape))
