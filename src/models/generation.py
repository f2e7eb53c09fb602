"""Decoding through paged caches, with a captured step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.language_model import LanguageModel
from opwright.nn import Attention, Module
from opwright.nn.hooks import has_hooks
from opwright.runtime.autograd import no_grad
from opwright.runtime.capture import capture
from opwright.runtime.dtypes import int32

_PROMPT_CHUNK = 512


@contextlib.contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """No gradients and no dropout."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with no_grad():
            yield
    finally:
        for module in training:
            module.training = True


class _Decoding:
    """One run of the model over a prompt, and then over each token that it draws, until its caches are full."""

    def __init__(
        self, model: LanguageModel, batch: int, capacity: int, settings: Mapping[str, Any], seen: Tensor | None
    ):
        self._model, self._settings, self._seen = model, settings, seen
        self._caches = model.model.new_caches(batch, capacity)
        # The token stays in one place, so that a replay has no argument or result to bind anew.
        self.token = ops.zeros(batch, 1, dtype=int32)

    def advance(self) -> None:
        self._draw(self.token)

    def _draw(self, ids: Tensor) -> None:
        logits = self._model._logits(self._model.model(ids, self._caches)[:, -1])
        ops.sample(logits, previous=self._seen, out=self.token.squeeze(1), **self._settings)

    def start(self, prompt: Tensor) -> None:
        for cache in filter(None, self._caches):
            cache.reset()
        *early, last = prompt.split(_PROMPT_CHUNK, 1)
        for chunk in early:
            self._model.model(chunk, self._caches)
        self._draw(last)


def decode(model: LanguageModel, ids: Tensor, count: int, settings: Mapping[str, Any]) -> Iterator[Tensor]:
    """Each new token, as `[batch, 1]`. Nothing is read back, so the host can run ahead of the device."""
    batch, given = ids.shape
    capacity = min(given + count, model.config.max_position_embeddings)
    # Places that are not filled yet repeat the first token, which the repetition penalty counts anyway.
    tokens = ops.cat([ids, ids[:, :1].expand(batch, count)], 1)
    seen = None if settings["repetition_penalty"] == 1 else tokens
    modules = list(model.modules())
    # Past a switch of LongRoPE's every key turns differently, so larger caches are filled from the start.
    rotations = (layer.rotation for layer in modules if isinstance(layer, Attention))
    switches = {rotation.switch for rotation in rotations if rotation and rotation.switch}
    sizes = sorted({capacity, *(switch for switch in switches if given <= switch < capacity)})
    reread = seen is not None or sizes[0] < given + count
    dropout = model.training and model._has_dropout
    held = room = 0
    for end in range(given, given + count):
        with evaluating(model) if dropout else no_grad():
            if held == room and sizes:
                held, room = end, sizes.pop(0)
                decoding = _Decoding(model, batch, room, settings, seen)
                step = capture(decoding.advance)
                decoding.start(tokens[:, :end])
            elif held < room:
                (decoding.advance if has_hooks(*modules) else step)()  # a replay would not run the hooks
                held += 1
            else:  # the context is full, and starts again from its later half
                held = (capacity + 1) // 2
                decoding.start(tokens[:, end - held : end])
            if reread:
                tokens[:, end : end + 1].copy_(decoding.token)
            token = decoding.token.clone()
        yield token
