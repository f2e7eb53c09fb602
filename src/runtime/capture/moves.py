"""`tensor.data = other` in a captured function, on a tensor from outside.

A replay cannot move a tensor. So a run ends by copying the new values to the old memory, and putting the tensor back.
That is the same as moving it so long as no other tensor is on either memory.
"""

from __future__ import annotations

import functools
import gc
import weakref

from opwright.errors import CaptureError
from opwright.runtime.autograd import no_grad
from opwright.runtime.capture.recorder import Recorder
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase, is_aliased, layout_of, move


def put_back(recorder: Recorder) -> None:
    taken: set[int] = set()
    for key, (tensor, before) in list(recorder.moved.items()):
        if tensor._storage is before._storage and layout_of(tensor) == layout_of(before):
            del recorder.moved[key]
        elif tensor.shape != before.shape or tensor.dtype is not before.dtype:
            raise _refusal("has another shape or dtype")
        elif tensor._storage.born < recorder.started or tensor._storage.born in taken:
            raise _refusal("belongs to another tensor from outside")
        taken.add(tensor._storage.born)
    if any(is_aliased(before) for _, before in recorder.moved.values()):
        gc.collect()
    if any(is_aliased(before) for _, before in recorder.moved.values()):
        raise _refusal("replaces memory that is an argument's, or that another tensor shares")
    while recorder.moved:
        tensor, before = recorder.moved.popitem()[1]
        with no_grad():
            roles.copy(before, tensor)
        move(tensor, before)
        del before  # or it would count as sharing the memory
        read = functools.partial(_is_shared, weakref.ref(tensor))
        recorder.add_guard(read, "the sharing of a tensor whose data is assigned")


def _is_shared(reference: weakref.ref[TensorBase]) -> bool:
    return (tensor := reference()) is not None and is_aliased(tensor)


def _refusal(cause: str) -> CaptureError:
    return CaptureError(
        f"capture: the function assigns data that {cause}, and a replay would not; "
        "use x.data.copy_(y), or assign it outside. The function has run"
    )
