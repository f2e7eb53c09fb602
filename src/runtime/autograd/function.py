"""`autograd.Function`: a forward and a backward that the user writes in Python, from ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opwright.errors import ArgumentTypeError, AutogradError
from opwright.runtime.autograd import views
from opwright.runtime.autograd.engine import Record, needs_grad
from opwright.runtime.autograd.hooks import users_code
from opwright.runtime.autograd.modes import no_grad
from opwright.runtime.autograd.saved import Saved
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase


class Context:
    """What `forward` leaves for `backward`. Keep tensors by `save_for_backward`, and anything else as attributes."""

    def __init__(self, name: str, arguments: Sequence[object]) -> None:
        self.needs_input_grad = tuple(isinstance(x, TensorBase) and x.requires_grad for x in arguments)
        self.__name = name
        self._to_save: Sequence[TensorBase | None] = ()
        self._saved: list[Saved[Any]] = []
        self._constants: Sequence[TensorBase] = ()
        self._dirty: Sequence[TensorBase] = ()
        self._wants_zeros = True

    def save_for_backward(self, *tensors: TensorBase | None) -> None:
        """Backward raises if one of them is written in place before it runs."""
        for tensor in tensors:
            if not isinstance(tensor, TensorBase | None):
                raise ArgumentTypeError(
                    f"{self.__name}: save_for_backward takes tensors or None (got {type(tensor).__name__}); "
                    "keep other values as attributes of ctx"
                )
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(saved.get() for saved in self._saved)

    def mark_non_differentiable(self, *outputs: TensorBase) -> None:
        self._constants = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """If false, `backward` gets None in place of zeros for an output that was not used."""
        self._wants_zeros = bool(value)

    def mark_dirty(self, *inputs: TensorBase) -> None:
        """`forward` has written these arguments in place, and returns them."""
        self._dirty = inputs


class _Call(Record):
    def __init__(self, function: type[Function], ctx: Context, arguments: Sequence[object]) -> None:
        super().__init__(*(x if isinstance(x, TensorBase) else None for x in arguments))
        self.op, self._function, self._ctx = function.__name__, function, ctx
        self._is_tensor = [isinstance(x, TensorBase) for x in arguments]
        self._wants_zeros = ctx._wants_zeros
        dirty = set(map(id, ctx._dirty))  # each will hold this record, which so must not hold it
        to_save = [x.detach() if x is not None and id(x) in dirty else x for x in ctx._to_save]
        ctx._saved = [self.save(f"saved_tensors[{index}]", x) for index, x in enumerate(to_save)]

    def connect(self, results: Sequence[Any]) -> list[Any]:
        """The results as the caller gets them. One may be an input or held by `ctx`, so only the dirty are the same."""
        outputs = [x.detach() if isinstance(x, TensorBase) else x for x in results]
        self._places = [place for place, x in enumerate(results) if isinstance(x, TensorBase)]
        self._count, inputs = len(results), self._inputs
        self.attach(*(outputs[place] for place in self._places))
        constants, dirty = set(map(id, self._ctx._constants)), set(map(id, self._ctx._dirty))
        for place in self._places:
            x = results[place]
            if id(x) in constants:
                outputs[place] = x.detach()
            if id(x) in dirty:
                if x.dtype.is_floating_point:
                    own = outputs[place]._record is self
                    views.record_write(self.op, x, outputs[place], reads_old=own, own_record=own)
                outputs[place] = x
        self.tie_all([outputs[place] for place in self._places if id(results[place]) not in dirty], inputs)
        return outputs

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        given = dict(zip(self._places, grads, strict=True))
        with users_code():
            returned = self._function.backward(self._ctx, *map(given.get, range(self._count)))
        results = list(returned) if isinstance(returned, tuple) else [returned]
        count = len(self._edges)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise AutogradError(
                f"{self.op}: backward must return a gradient or None for each of {count} arguments (got {len(results)})"
            )
        for index, result in enumerate(results[:count]):
            self._check(index, result)
        self._running.keep_from_leaves(*grads, *results)
        return results[:count]

    def _check(self, index: int, grad: object) -> None:
        if grad is None:
            return
        if not self._is_tensor[index]:
            raise AutogradError(f"{self.op}: argument {index} is not a tensor, so backward must return None for it")
        if not isinstance(grad, TensorBase):
            raise ArgumentTypeError(f"{self.op}: backward must return tensors or None (got {type(grad).__name__})")
        if (edge := self._edges[index]) is not None:
            shape = edge[2]
            pairs = zip(reversed(shape), reversed(grad.shape), strict=False)
            if grad.ndim < len(shape) or any(own not in (1, given) for own, given in pairs):
                raise AutogradError(f"{self.op}: argument {index} has shape {shape}, and its gradient {grad.shape}")


class Function:
    """Subclass it with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply(*args)`.

    With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    @staticmethod
    def forward(*args: Any) -> Any:
        raise NotImplementedError("a Function must define a static forward method")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("a Function must define a static backward method to be differentiated")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise AutogradError(f"call {type(self).__name__}.apply(...), not an instance of it")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise ArgumentTypeError(f"{cls.__name__}.apply: pass '{next(iter(kwargs))}' by position")
        if local.recorder is not None:
            local.recorder.will_call_methods(cls, "forward", "setup_context", "backward")
        recorded = needs_grad(*(x for x in args if isinstance(x, TensorBase)))
        ctx = Context(cls.__name__, args)
        with no_grad():
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        results = returned if isinstance(returned, tuple) else (returned,)
        for x in ctx._dirty:
            if not (isinstance(x, TensorBase) and id(x) in map(id, args) and [*map(id, results)].count(id(x)) == 1):
                raise AutogradError(f"{cls.__name__}: mark_dirty takes tensor arguments that forward returns once")
            if recorded and x.dtype.is_floating_point:
                views.check_write(cls.__name__, x)
        if recorded:
            outputs = _Call(cls, ctx, args).connect(results)
        else:
            dirty = set(map(id, ctx._dirty))
            outputs = [x.detach() if isinstance(x, TensorBase) and id(x) not in dirty else x for x in results]
        if ctx._dirty and local.recorder is not None:
            local.recorder.update_mirrors()
        ctx._to_save = ctx._constants = ctx._dirty = ()
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]
