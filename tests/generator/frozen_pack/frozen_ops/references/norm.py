import numpy as np


def row_norm(x, eps):
    return np.sqrt((x**2).sum(-1) + eps)
