"""The C extension, which decodes, resizes and normalises a chunk of images without the GIL.

It may not have been built. Whoever uses it checks `extension`, and has a way to do without.
"""

import contextlib
import importlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from aioloader.sample import Array

extension: Any = None
if os.environ.get("AIOLOADER_NATIVE") != "0":
    with contextlib.suppress(ImportError):
        extension = importlib.import_module("aioloader.codecs._native")

JpegCrop: TypeAlias = tuple[int, int, int, int, int, int, int, bool]
"""The stored height and width, the factor to shrink by, the crop's top, bottom, left and right at
that size, and whether to read the rest of the file too."""

ChannelAffine: TypeAlias = tuple[float, ...]
"""Three scales and then three offsets."""

ADJUSTMENTS = ("brightness", "contrast", "saturation", "hue", "grey")

_LONGEST_SIDE = 2**24


class Job(NamedTuple):
    """Resample `box` of some pixels, or of the `crop` of a JPEG file, into `target`.

    `target` is HWC with any strides, so a view of it says how to flip, turn and lay out the result.
    If it is of floats, it gets `level * scale + offset`.

    Several targets can share a decode. A JPEG's job with a number of channels for its `target` only
    decodes, and those after it have no `source`, and as `crop` their edges among its pixels.
    """

    source: Array | bytes | None
    crop: JpegCrop | tuple[int, int, int, int] | None
    box: tuple[float, float, float, float]
    filter: int
    target: Array | int
    affine: ChannelAffine | None = None


def takes(image: Any) -> TypeGuard[Array]:
    """Whether the extension is there, and can read these pixels as they lie."""
    if extension is None or not isinstance(image, np.ndarray) or image.ndim != 3:
        return False
    height, width, channels = image.shape
    sized = 0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE and channels in (1, 3)
    packed = image.strides[1] == channels and (channels == 1 or image.strides[2] == 1)
    return sized and packed and image.dtype == np.uint8


def attempt(jobs: Sequence[Job]) -> list[bool]:
    """Whether each was done. One fails at libjpeg's first complaint, with its target untouched."""
    return extension.run(tuple(jobs)) if jobs else []


def run(jobs: Sequence[Job]) -> None:
    """For jobs over pixels, which fail only for lack of memory."""
    if not all(attempt(jobs)):
        raise MemoryError("there is not enough memory to resample an image")


def adjust(image: Array, adjustments: Sequence[tuple[str, float]]) -> Array | None:
    """The image after up to four `ADJUSTMENTS`, each with its amount. None unless it is RGB."""
    if not takes(image) or image.shape[2] != 3:
        return None
    adjusted = np.empty(image.shape, np.uint8)
    numbered = tuple((ADJUSTMENTS.index(name), amount) for name, amount in adjustments)
    extension.adjust(np.ascontiguousarray(image), adjusted, numbered)
    return adjusted


def blur(image: Array, across: Array, down: Array) -> Array | None:
    """With float32 weights for each distance from 0 on. None where the extension can't do it."""
    if not takes(image):
        return None
    blurred = np.empty(image.shape, np.uint8)
    return blurred if extension.blur(image, blurred, across, down) else None


def read_files(paths: Sequence[str]) -> list[bytes | None]:
    """Each file's bytes, or None where it is to be read the usual way, as for an error's sake.

    Python gives up the GIL four times for a file, and this twice for them all.
    """
    if extension is not None:
        with contextlib.suppress(ValueError):  # a name that the system can't spell
            contents: list[bytes | None] = extension.read_files(tuple(map(os.fsencode, paths)))
            return contents
    return [None] * len(paths)
