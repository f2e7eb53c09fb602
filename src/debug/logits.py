"""A quick look at logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.debug import statistics
from opwright.debug.statistics import Statistics
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32

Decode = Callable[[list[int]], str]


class LogitCheck(NamedTuple):
    """Its tensors stay on the device until asked for, so a captured function can return it."""

    tokens: Tensor
    """`[..., top]`: the likeliest tokens of each row, the best first."""
    probabilities: Tensor
    summary: tuple[Tensor, Tensor]

    @property
    def statistics(self) -> Statistics:
        return statistics.read(self.summary)[0]

    def top(self, decode: Decode | None = None) -> list[list[dict[str, Any]]]:
        """For each row, its tokens with their probabilities and, given a tokenizer's `decode`, their text."""
        rows = zip(
            *(x.numpy().reshape(-1, x.shape[-1]).tolist() for x in (self.tokens, self.probabilities)), strict=True
        )
        return [
            [
                {"token": token, "probability": p, **({"text": decode([token])} if decode else {})}
                for token, p in zip(*row, strict=True)
            ]
            for row in rows
        ]

    def describe(self, decode: Decode | None = None) -> str:
        rows = (
            "  ".join(f"{x.get('text', x['token'])!r} {x['probability']:.3f}" for x in row) for row in self.top(decode)
        )
        return "\n".join([str(self.statistics), *rows])


def check_logits(logits: Tensor, top: int = 5) -> LogitCheck:
    """The range and the NaN and Inf counts of `[..., vocabulary]`, and each row's `top` tokens other than NaNs."""
    check.tensor("check_logits", "logits", logits, check.FLOAT, min_rank=1)
    if check.integer("check_logits", "top", top) <= 0 or not logits.shape[-1]:
        raise check.failure("check_logits", "top must be positive, and logits need a token", top=top, logits=logits)
    with statistics.aside():
        usable = logits.masked_fill(ops.isnan(logits), -math.inf)
        tokens = usable.topk(min(top, logits.shape[-1])).indices
        return LogitCheck(tokens, usable.softmax(-1, dtype=float32).gather(-1, tokens), ops.summary(logits))
