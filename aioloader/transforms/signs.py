"""What shows that a user's function has moved an image's pixels."""

import itertools
from typing import Any

import numpy as np

from aioloader.sample import Array
from aioloader.transforms.with_torchvision import image_size


def sign_of_moving(before: Any, after: Any) -> str | None:
    """A new size, or the same pixels flipped or turned by right angles. Other moves don't show."""
    size, old, new = image_size(before), np.asarray(before), np.asarray(after)
    if size not in itertools.pairwise(new.shape):
        return f"made the shape {new.shape} of an image of size {size}"
    old, new = _rows_first(old, size), _rows_first(new, size)
    if old.shape != new.shape:
        return None
    sources = [old, old.swapaxes(0, 1)] if size[0] == size[1] else [old]
    flips = itertools.product(sources, (1, -1), (1, -1))
    same, *moved = (source[::down, ::across] for source, down, across in flips)
    if any(_is_same(each, new) for each in moved) and not _is_same(same, new):
        return "flipped or turned the image"
    return None


def _rows_first(pixels: Array, size: tuple[int, int]) -> Array:
    axis = list(itertools.pairwise(pixels.shape)).index(size)
    return np.atleast_3d(np.moveaxis(pixels, (axis, axis + 1), (0, 1)))


def _is_same(first: Array, second: Array) -> bool:
    """One row nearly always tells."""
    middle = slice(len(first) // 2, len(first) // 2 + 1)
    return np.array_equal(first[middle], second[middle]) and np.array_equal(first, second)
