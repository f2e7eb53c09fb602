"""Moves between channels and pixels, written element by element."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def pixel_shuffle(input: Array, upscale_factor: int) -> Array:
    r, (channels, height, width) = upscale_factor, input.shape[-3:]
    c, y, x = np.indices((channels // r**2, height * r, width * r))
    return input[..., (c * r + y % r) * r + x % r, y // r, x // r]


def pixel_unshuffle(input: Array, downscale_factor: int) -> Array:
    r, (channels, height, width) = downscale_factor, input.shape[-3:]
    c, y, x = np.indices((channels * r**2, height // r, width // r))
    return input[..., c // r**2, y * r + c // r % r, x * r + c % r]


def unpatchify(tokens: Array, grid_height: int, grid_width: int, patch_size: int) -> Array:
    p, channels = patch_size, tokens.shape[-1] // patch_size**2
    c, y, x = np.indices((channels, grid_height * p, grid_width * p))
    return tokens[..., y // p * grid_width + x // p, (y % p * p + x % p) * channels + c]


def patchify(image: Array, patch_size: int) -> Array:
    p, (channels, height, width) = patch_size, image.shape[-3:]
    token, feature = np.indices((height // p * (width // p), p * p * channels))
    (row, column), (y, x) = np.divmod(token, width // p), np.divmod(feature // channels, p)
    return image[..., feature % channels, row * p + y, column * p + x]
