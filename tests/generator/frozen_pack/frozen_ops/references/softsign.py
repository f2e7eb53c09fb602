import numpy as np


def softsign(x):
    return x / (1 + np.abs(x))


def softsign_backward(grad, x):
    return grad / (1 + np.abs(x)) ** 2
