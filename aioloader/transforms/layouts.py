"""Telling how an image's axes lie, and what its values mean."""

from typing import Any

import numpy as np

from aioloader.sample import Array, is_array_like
from aioloader.targets import Mask, as_target, is_target, tv_kind


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def looks_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] <= 4 < shape[0]


def has_fewest_channels_first(shape: tuple[int, ...]) -> bool:
    """For steps that take both layouts: an image has fewer channels than rows or columns."""
    return len(shape) == 3 and shape[0] < shape[2] > 4


def _is_pixels(value: Any) -> bool:
    return is_array_like(value) and (not is_target(value) or isinstance(as_target(value), Mask))


def in_either_layout(value: Any, transform: object) -> Array:
    name = type(transform).__name__
    if type(value) is not np.ndarray and not _is_pixels(value):
        raise TypeError(f"{name} needs an image, not {type(value).__name__}")
    image = np.asarray(value)
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(f"{name} needs an image of shape (H, W, C) or (H, W), not {image.shape}")
    return image


def as_image(value: Any, transform: object) -> Array:
    image = in_either_layout(value, transform)
    if image is not value and image.ndim == 3 and tv_kind(value) == "Image":
        return np.ascontiguousarray(image.transpose(1, 2, 0))
    if looks_channels_first(image.shape):
        raise ValueError(
            f"{type(transform).__name__} needs an image of shape (H, W, C), and {image.shape} "
            "looks like (C, H, W). ToTensor goes once, after the steps that change the picture"
        )
    return image


def as_pil_image(pixels: Array) -> Any:
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def white_of(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1


def pixel_of(levels: Any, image: Array) -> Array:
    """One level, or one for each channel, as a pixel of this HWC image."""
    pixel = np.asarray(levels, np.float64).ravel()
    if len(pixel) not in (1, image.shape[2]):
        raise ValueError(
            f"the fill has {len(pixel)} levels, and the image {image.shape[2]} channels"
        )
    if image.dtype.kind in "iu":
        limits = np.iinfo(image.dtype)
        if not limits.min <= pixel.min() <= pixel.max() <= limits.max:
            raise ValueError(f"the fill {levels} doesn't fit in an image of {image.dtype}")
    return np.broadcast_to(pixel.astype(image.dtype), image.shape[2:])
