"""Values that change between replays of a captured step, and the random state that is built on them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from opwright.errors import ArgumentTypeError
from opwright.runtime.device_names import THE_DEVICE, DeviceName
from opwright.runtime.state import local

N = TypeVar("N", int, float)
R = TypeVar("R")
_DEFAULT_SEED = 67280421310721  # PyTorch's
_drawing = threading.RLock()  # a Ctrl-C in a profile hook, such as capture's, can skip its release


class Dynamic(Generic[N]):
    """A number that is read again at each replay. Pass it for an attribute that its op declares dynamic."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[[], N]) -> None:
        self.read: Callable[[], N] = read

    def __float__(self) -> float:
        return float(self.read())

    def __index__(self) -> int:
        return int(self.read())


def checked(value: N | Dynamic[N], check: Callable[[N], N]) -> N | Dynamic[N]:
    """Apply an attribute's checks now and, if it is dynamic, at each replay."""
    if not isinstance(value, Dynamic):
        return check(value)
    read = value.read
    if local.recorder is None:
        return check(read())
    _repeatable(lambda: check(read()))
    return Dynamic(lambda: check(_repeatable(read)))


def _repeatable(action: Callable[[], R]) -> R:
    """Run host code that each replay will run again, so that what it reads is not baked into the recording."""
    recorder = local.recorder
    if recorder is None or recorder.repeating:
        return action()
    recorder.repeating = True
    try:
        return action()
    finally:
        recorder.repeating = False


def on_every_call(effect: Callable[[], object]) -> None:
    """Run a change to host state now and, inside a captured function, at the same point of each replay."""
    _repeatable(effect)
    if local.recorder is not None and not local.recorder.repeating:
        local.recorder.add_effect(effect)


class Settings(dict[str, Any]):
    """A dict that captured functions may use: a read selects the recording, and a write is replayed."""

    def __getitem__(self, key: str) -> Any:
        self._note_read(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note_read(key)
        return super().get(key, default)

    def __contains__(self, key: object) -> bool:
        self._note_keys()
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:  # also makes `**settings` go through __getitem__
        self._note_keys()
        return super().__iter__()

    def items(self) -> Any:
        self._note_all()
        return super().items()

    def values(self) -> Any:
        self._note_all()
        return super().values()

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        if local.recorder is not None:
            local.recorder.state_written((id(self), key), lambda: dict.__setitem__(self, key, value))

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def _note_keys(self) -> None:
        if local.recorder is not None:
            local.recorder.state_read(id(self), lambda: tuple(dict.keys(self)), "a parameter group's keys")

    def _note_all(self) -> None:
        for key in self:
            self._note_read(key)

    def _note_read(self, key: str) -> None:
        if local.recorder is not None:
            read = functools.partial(dict.get, self, key)
            listed = isinstance(read(), list)
            local.recorder.state_read((id(self), key), (lambda: _frozen(read())) if listed else read, repr(key))


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def depends_on(read: Callable[[], object], name: str) -> None:
    """Inside a captured function: this recording holds only while `read()` gives what it gives now."""
    if local.recorder is not None:
        local.recorder.add_guard(read, name)


@contextlib.contextmanager
def only_once() -> Iterator[None]:
    """Leave a block out of any recording. For state that is made at first use."""
    recorder, local.recorder = local.recorder, None
    try:
        yield
    finally:
        local.recorder = recorder


class Generator:
    """A stream of random numbers. Each random op draws a 64-bit key, a hash of the seed and a count.

    The op's kernel does the rest. A new generator always starts from the same seed.
    """

    device = THE_DEVICE

    def __init__(self, device: DeviceName | str | int = THE_DEVICE) -> None:
        DeviceName(device)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        """Make the random ops that follow reproducible."""
        return self.set_state((seed, 0))

    def seed(self) -> int:
        """Start from a seed that the system draws, and return it."""
        on_every_call(lambda: self.manual_seed(secrets.randbits(63)))
        return self.initial_seed()

    def initial_seed(self) -> int:
        return self.get_state()[0]

    def get_state(self) -> tuple[int, int]:
        """The seed, and how many random ops have run since it was set."""
        if local.recorder is not None:
            local.recorder.state_read(self, lambda: self._state, "the random state")
        return self._state

    def set_state(self, state: tuple[int, int]) -> Self:
        try:
            seed, draws = map(operator.index, state)
        except (TypeError, ValueError):
            raise ArgumentTypeError(f"the random state is two integers, a seed and a count (got {state!r})") from None

        def restore() -> None:
            self._note_change()
            with _drawing:
                self._state: tuple[int, int] = seed, draws

        on_every_call(restore)
        return self

    def _note_change(self) -> None:
        if local.recorder is not None:
            local.recorder.state_written(self, bool)  # the change itself is replayed by `on_every_call`

    def _draw(self) -> int:
        self._note_change()
        with _drawing:
            seed, draws = self._state = self._state[0], self._state[1] + 1
        return int.from_bytes(hashlib.blake2s(f"{seed}:{draws}".encode(), digest_size=8).digest())


default_generator = Generator().manual_seed(secrets.randbits(63))
manual_seed, seed, initial_seed = default_generator.manual_seed, default_generator.seed, default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


@contextlib.contextmanager
def drawing_from(generator: Generator | None) -> Iterator[None]:
    """Random ops in the block draw their keys from this generator, or with None from the default one."""
    outer = local.generator
    try:
        local.generator = generator
        yield
    finally:
        local.generator = outer


@contextlib.contextmanager
def taped_keys(tape: list[int | Dynamic[int]]) -> Iterator[None]:
    """Random ops in the block take the keys on the tape in turn, and add to it once those run out."""
    outer, taped = local.next_key, iter(list(tape))

    def next_key() -> int | Dynamic[int]:
        key = next(taped, None)
        if key is None:
            tape.append(key := (outer or _fresh_key)())
        return key

    local.next_key = next_key
    try:
        yield
    finally:
        local.next_key = outer


def random_key() -> int | Dynamic[int]:
    return (local.next_key or _fresh_key)()


def _fresh_key() -> int | Dynamic[int]:
    generator: Generator = local.generator or default_generator
    if local.recorder is None:
        return generator._draw()
    key = [0]
    on_every_call(lambda: operator.setitem(key, 0, generator._draw()))
    return Dynamic(lambda: key[0])
