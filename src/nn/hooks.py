"""How a module is called: past the probes that watch it, and between its hooks."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

from opwright.errors import ArgumentTypeError, AutogradError
from opwright.generated.tensor import Tensor
from opwright.runtime.attributes import Tracked
from opwright.runtime.autograd.function import Function
from opwright.runtime.observe import show
from opwright.runtime.state import local

Gradients = tuple[Tensor | None, ...]
_unreported = object.__getattribute__


class Hook(NamedTuple):
    when: Literal["forward_pre", "forward", "backward_pre", "backward"]
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class Handle:
    """Takes a module's hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, module: Hookable | None, hook: Hook) -> None:
        self._module, self._hook = (lambda: None) if module is None else weakref.ref(module), hook

    def remove(self) -> None:
        module = self._module()
        if module is None or not module._call_hooks:
            return
        module._call_hooks = tuple(hook for hook in module._call_hooks if hook is not self._hook)
        if not module._call_hooks:
            del module._call_hooks  # so that recordings from before the first hook hold again

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy of a module that keeps its handles has handles of its own."""
        return Handle, (self._module(), self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Hookable(Tracked):
    _call_hooks: tuple[Hook, ...] = ()
    _unreported_names = ("_call_hooks",)  # or each call would cost a recording another read

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if local.watchers or _unreported(self, "_call_hooks"):
            return _observed_call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args)` before `forward`. It may return other `args`.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return _add(self, Hook("forward_pre", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> Handle:
        """Call `hook(module, args, output)` after `forward`, with `kwargs` after `args` if asked. It may return another
        output. With `always_call` it runs after an error too.
        """
        return _add(self, Hook("forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_output)` before the module's backward pass. It may return another `grad_output`."""
        return _add(self, Hook("backward_pre", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_input, grad_output)` after its backward pass. It may return another `grad_input`."""
        return _add(self, Hook("backward", hook), prepend)


def _add(module: Hookable, hook: Hook, prepend: bool) -> Handle:
    if not callable(hook.function):
        raise ArgumentTypeError(f"a module's hook must be callable (got {type(hook.function).__name__})")
    module._call_hooks = (hook, *module._call_hooks) if prepend else (*module._call_hooks, hook)
    return Handle(module, hook)


def has_hooks(*modules: Hookable) -> bool:
    """A fused path must ask this of each module that it would not call."""
    return any(map(_unreported, modules, itertools.repeat("_call_hooks")))


def is_observed(*modules: Hookable) -> bool:
    """Whether a hook or a probe wants the output of one of them."""
    return has_hooks(*modules) or any(watcher.wants(module) for watcher in local.watchers for module in modules)


def _observed_call(module: Hookable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The library's layers would add `residual` in their last launch. It is no part of what the observer asked for."""
    ours = type(module).forward.__module__.startswith("opwright.")
    residual, outer = kwargs.pop("residual", None) if ours and is_observed(module) else None, local.modules
    try:
        local.modules = (*outer, module)
        result = _between_hooks(module, args, kwargs) if has_hooks(module) else module.forward(*args, **kwargs)
        show(module, "", result)
    finally:
        local.modules = outer
    if residual is None:
        return result
    return (result[0] + residual, *result[1:]) if isinstance(result, tuple) else result + residual


def _between_hooks(module: Hookable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks, result = module._call_hooks, None
    waiting = [hook for hook in hooks if hook.when == "forward"]
    backward = _Backward(module, hooks) if any(hook.when.startswith("backward") for hook in hooks) else None

    def run(hook: Hook) -> Any:
        return hook.function(module, args, *[kwargs] * hook.with_kwargs, result)

    try:
        for hook in hooks:
            if hook.when == "forward_pre":
                args, kwargs = _arguments_after(hook, module, args, kwargs)
        args = backward.entering(args) if backward else args
        result = module.forward(*args, **kwargs)
        while waiting:
            result = result if (other := run(waiting.pop(0))) is None else other
    except Exception:
        for hook in waiting:
            if hook.always_call:
                run(hook)
        raise
    return backward.leaving(result) if backward else result


def _arguments_after(
    hook: Hook, module: Hookable, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    other = hook.function(module, args, *[kwargs] * hook.with_kwargs)
    if other is None:
        return args, kwargs
    if not hook.with_kwargs:
        return other if isinstance(other, tuple) else (other,), kwargs
    if not (isinstance(other, tuple) and len(other) == 2 and isinstance(other[1], dict)):
        raise ArgumentTypeError(f"{_named(hook)} must return None or (args, kwargs) (got {type(other).__name__})")
    return other[0], other[1]


def _named(hook: Hook) -> str:
    return f"the hook '{getattr(hook.function, '__name__', type(hook.function).__name__)}'"


class _Backward:
    """The backward hooks of one call. Its inputs pass through one node of the graph, its outputs through another."""

    def __init__(self, module: Hookable, hooks: Sequence[Hook]) -> None:
        self._module, self._hooks = module, hooks
        self._grad_output: Gradients | None = None

    def entering(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._count, self._reaches_inputs = len(args), bool(_differentiable(args))
        return _tapped(args, self._after)

    def leaving(self, result: Any) -> Any:
        if isinstance(result, tuple):
            items = _tapped(result, self._before)
            return result._make(items) if hasattr(result, "_make") else items
        if local.grad_enabled and not isinstance(result, Tensor):
            module, got = type(self._module).__name__, type(result).__name__
            raise AutogradError(f"{module}: backward hooks need a module that returns a tensor or a tuple (got {got})")
        return _tapped((result,), self._before)[0]

    def _before(self, grads: Gradients) -> Gradients:
        self._grad_output = grads = self._run("backward_pre", grads)
        if not self._reaches_inputs:
            self._after((None,) * self._count)
        return grads

    def _after(self, grads: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        return grads if grad_output is None else self._run("backward", grads, grad_output)

    def _run(self, when: str, grads: Gradients, *more: Gradients) -> Gradients:
        for hook in self._hooks:
            if hook.when == when and (other := hook.function(self._module, grads, *more)) is not None:
                if not isinstance(other, tuple | list) or len(other) != len(grads):
                    raise AutogradError(f"{_named(hook)} must return None or a tuple of {len(grads)} gradients")
                grads = tuple(other)
        return grads


def _differentiable(values: Sequence[object]) -> list[int]:
    return [at for at, x in enumerate(values) if local.grad_enabled and isinstance(x, Tensor) and x.requires_grad]


def _tapped(values: tuple[Any, ...], tap: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """The same values, whose gradients go through `tap` together."""
    places, count = _differentiable(values), len(values)

    def of_tensors(grads: Gradients) -> list[Tensor | None]:
        given = tap(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return [given[place] for place in places]

    tensors = BackwardHook.apply(of_tensors, *(values[place] for place in places)) if places else ()
    replaced = dict(zip(places, tensors, strict=True))
    return tuple(replaced.get(place, value) for place, value in enumerate(values))


class BackwardHook(Function):
    @staticmethod
    def forward(ctx: Any, tap: Callable[[Gradients], object], *tensors: Tensor) -> Any:
        ctx.tap = tap
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.tap(grads)
