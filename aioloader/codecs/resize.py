"""Antialiased resampling of HWC arrays."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.sample import Array

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box")
_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}

_per_thread = threading.local()


class Box(NamedTuple):
    """A rectangle in pixels, whose edges may fall between them."""

    top: float
    left: float
    height: float
    width: float


def resize(
    image: Array, height: int, width: int, interpolation: str, box: Box | None = None
) -> Array:
    """Resample `image`, or the `box` in it, as Pillow does. The result may be read-only."""
    box = box or Box(0, 0, image.shape[0], image.shape[1])
    if native.takes(image):
        resized = np.empty((height, width, image.shape[2]), np.uint8)
        native.run([native.Job(image, None, box, INTERPOLATIONS.index(interpolation), resized)])
        return resized
    if interpolation == "nearest":
        rows = box.top + (np.arange(height) + 0.5) * (box.height / height)
        columns = box.left + (np.arange(width) + 0.5) * (box.width / width)
        return image.take(rows.astype(np.intp), axis=0).take(columns.astype(np.intp), axis=1)
    ordinary = image.dtype == np.uint8 and image.shape[2] in (1, 3)
    if ordinary and native.takes(packed := own_copy(image) if native.extension else image):
        return resize(packed, height, width, interpolation, box)
    if ordinary and interpolation in _SIMD_FILTERS and _simd_library() is not None:
        return _resize_with_simd(image, height, width, interpolation, box)
    return _resize_with_pillow(image, height, width, interpolation, box)


@functools.cache
def _simd_library() -> Any:
    try:
        import cykooz_resizer
    except ImportError:  # it has no wheels for Linux or Windows on Arm
        return None
    return cykooz_resizer


@functools.cache
def _simd_options(interpolation: str) -> Any:
    simd = _simd_library()
    kernel = simd.FilterType[_SIMD_FILTERS[interpolation]]
    return simd.ResizeOptions(simd.ResizeAlg.convolution(kernel), use_alpha=False)


def _resize_with_simd(image: Array, height: int, width: int, interpolation: str, box: Box) -> Array:
    # `resize_pil` would save two copies, but it reads Pillow's private structs, and gives wrong
    # pixels under Pillow 13.
    simd = _simd_library()
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()  # each holds a lock and scratch memory
    channels = image.shape[2]
    pixel = simd.PixelType.U8x3 if channels == 3 else simd.PixelType.U8
    options = _simd_options(interpolation).copy()
    options.crop_box = simd.CropBox(box.left, box.top, box.width, box.height)
    source = simd.ImageData(image.shape[1], image.shape[0], pixel, image.tobytes())
    target = simd.ImageData(width, height, pixel)
    _per_thread.resizer.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, channels)


def _resize_with_pillow(
    image: Array, height: int, width: int, interpolation: str, box: Box
) -> Array:
    from PIL import Image

    def resample(pixels: Array) -> Array:
        corners = (box.left, box.top, box.left + box.width, box.top + box.height)
        kernel = Image.Resampling[interpolation.upper()]
        return np.asarray(Image.fromarray(pixels).resize((width, height), kernel, corners))

    if image.dtype == np.uint8 and image.shape[2] in (2, 3, 4):
        return resample(image)
    planes = np.stack([resample(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1)], 2)
    return restore_dtype(planes, image.dtype)


def restore_dtype(levels: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as the nearest values of an image's own dtype."""
    if dtype.kind in "iu":
        levels = levels.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return levels.astype(dtype, copy=False)


def own_copy(image: Array) -> Array:
    """A writable, contiguous copy."""
    if image.strides[1] == image.shape[2] * image.itemsize:
        return image.copy()
    # After a flip or a turn, NumPy's inner loop would cover one pixel. By plane it covers a row.
    copy = np.empty(image.shape, image.dtype)
    for channel in range(image.shape[2]):
        copy[..., channel] = image[..., channel]
    return copy
