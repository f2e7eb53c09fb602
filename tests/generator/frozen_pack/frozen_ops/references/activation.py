"""A reference takes whichever of its op's arguments it names, with tensors as float64 arrays."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def swish(x: Array, k: float) -> Array:
    return x * sigmoid(k * x)


def swish_slope(x: Array, k: float) -> Array:
    return sigmoid(k * x) * (1 + k * x * sigmoid(-k * x))
