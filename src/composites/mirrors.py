"""`x[i]` for a 0-d tensor `i` is a view, whose offset the host must read. A captured function cannot wait for that.

It gets a copy, which acts as the view would: between ops, a write to either of the two is passed on to the other.
"""

from __future__ import annotations

from typing import cast

from opwright.composites.scatters import Places
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd.modes import set_grad_enabled
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, base_of, is_aliased, layout_of


class Mirror:
    def __init__(self, places: Places, copy: Tensor, subscript: object) -> None:
        """`subscript` is what `is_at` compares."""
        self._places, self._subscript, self._layout = places, subscript, layout_of(copy)
        self._copy, self._made_in = cast("Tensor", base_of(copy)), local.record
        self._note()

    def _note(self) -> None:
        self._copy_was, self._source_was = _state(self._copy), _state(self._places.input)

    @property
    def in_use(self) -> bool:
        """One that a checkpoint's second pass made ends with that pass, which then puts the source back."""
        return self._made_in in (None, local.record) and is_aliased(self._copy)

    def is_at(self, subscript: object, value: Tensor) -> bool:
        """Whether assigning the value there would change nothing."""
        return base_of(value) is self._copy and layout_of(value) == self._layout and subscript == self._subscript

    def write_back(self) -> None:
        if (now := _state(self._copy)) != self._copy_was:
            with set_grad_enabled(now[1] is not self._copy_was[1]):
                self._places.write(ops.view(self._copy, self._layout[1]), in_place=True)
            self._note()

    def refresh(self) -> None:
        if (now := _state(self._places.input)) != self._source_was:
            with set_grad_enabled(now[1] is not self._source_was[1]):
                ops.copy_(self._copy, ops.view(self._places.read(), self._copy.shape))
            self._note()


def _state(tensor: TensorBase) -> tuple[int, object]:
    """The first changes with any write, and the second with one in a graph."""
    return tensor._storage.version, base_of(tensor)._record
