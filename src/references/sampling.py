"""Token sampling, by sorting."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.activation import softmax
from opwright.references.creation import open_unit, threefry


def sample(
    logits: Array,
    temperature: float,
    top_k: int,
    top_p: float,
    repetition_penalty: float,
    previous: Array,
    suppress: list[int],
    min_p: float,
    random_key: int,
) -> Array:
    tokens = np.zeros(logits.shape[:-1], np.int64)
    for number, at in enumerate(np.ndindex(tokens.shape)):
        row = logits[at].copy()
        for token in () if previous is None else set(previous[at]):
            row[token] = row[token] / repetition_penalty if row[token] > 0 else row[token] * repetition_penalty
        row[list(suppress)] = -np.inf
        kept = np.argsort(-row, kind="stable")[: top_k or None]
        if temperature == 0:
            tokens[at] = kept[0]
            continue
        probabilities = softmax(row[kept] / temperature, 0)
        nucleus = (np.cumsum(probabilities) - probabilities < top_p) | (top_p == 1)
        kept = kept[nucleus & (probabilities >= min_p * probabilities[0])]
        noise = -np.log(-np.log(open_unit(threefry(random_key, kept, 0 * kept + number)[0])))
        tokens[at] = kept[np.argmax(row[kept] / temperature + noise)]
    return tokens
