"""Runs one program under opwright and under PyTorch, and compares what it gives."""

import numpy as np
import pytest

import opwright as ow


def agree(program, *inputs, seed=0, tolerance=1e-4):
    """Compare the results of `program(library, *tensors)`, and the gradients of its float inputs.

    An input is an array, or a shape to fill with normal values. In a shape such as "ab1", each letter stands for a
    random extent of its own, from 2 up, and each digit for itself; so "" is 0-d and "a0" is empty.
    """
    import torch

    rng = np.random.default_rng(seed)
    letters = sorted({letter for one in inputs if isinstance(one, str) for letter in one if letter.isalpha()})
    extents = dict(zip(letters, rng.permutation(len(letters) + 3) + 2, strict=False))

    def draw(one):
        if isinstance(one, np.ndarray):
            return one
        return np.float32(rng.normal(size=[int(extents.get(extent, extent)) for extent in one]))

    arrays = [draw(one) for one in inputs]
    assert_same(*(_run(library, program, arrays) for library in (ow, torch)), tolerance)


def _run(library, program, arrays):
    leaves = [library.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    results, rng = program(library, *leaves), np.random.default_rng(1)
    terms = [
        (one * library.tensor(np.float32(rng.integers(-4, 5, size=tuple(one.shape)) / 4))).sum()
        for one in _tensors(library, results)
        if one.requires_grad
    ]
    if terms:
        sum(terms).backward()
    return results, len(terms), [0 * leaf.detach() if leaf.grad is None else leaf.grad for leaf in leaves if terms]


def _tensors(library, value):
    if isinstance(value, library.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(library, item)


def assert_same(ours, theirs, tolerance=1e-4):
    """Tensors, numbers and containers of them. Our int32 stands for PyTorch's int64."""
    if isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(ours, float):
        assert ours == pytest.approx(theirs, rel=1e-9)
    elif isinstance(ours, tuple | list):
        for name in getattr(theirs, "_fields", None) or getattr(theirs, "__match_args__", ()):
            assert_same(getattr(ours, name), getattr(theirs, name), tolerance)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(ours, ow.Tensor):
        assert ours.dtype.name == str(theirs.dtype).removeprefix("torch.").replace("int64", "int32")
        assert ours.shape == tuple(theirs.shape)
        exact = not ours.dtype.is_floating_point
        wanted = theirs.detach().double().numpy()
        np.testing.assert_allclose(
            np.float64(ours.numpy()), wanted, *((0, 0) if exact else (tolerance, tolerance / 10))
        )
    else:
        assert ours == theirs
