"""Synthetic images, as uint8 HWC."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.codecs.resize import resize
from aioloader.datasets.base import Dataset
from aioloader.datasets.synthetic.dataset import Synthetic, amounts, counts, pattern
from aioloader.sample import Array
from aioloader.transforms import checks

_CELLS = 4
_COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 180, 60),
    "blue": (50, 80, 230),
    "yellow": (235, 215, 40),
    "purple": (160, 60, 200),
    "white": (240, 240, 240),
}
_SHAPES = ("circle", "square", "triangle", "cross")
_SMALLEST_WITH_SHAPES = 16


def _grainy(pixels: Array, noise: float, rng: Any) -> Array:
    """The noise is uniform, since random bytes cost a tenth of what normal numbers do."""
    grain = np.frombuffer(rng.bytes(pixels.size), np.int8).reshape(pixels.shape)
    levels = grain * np.float32(noise * 255 / np.sqrt(256**2 / 12))
    levels += pixels
    return np.asarray(levels.clip(0, 255), np.uint8)


def _picture(
    rng: Any, size: tuple[int, int], num_classes: int, channels: int, noise: float
) -> dict[str, Any]:
    label = int(rng.integers(num_classes))
    half = pattern("blots", label, _CELLS, _CELLS // 2, channels)
    # Each class is its own mirror image and has a tint, so that flips and crops keep it known.
    cells = np.concatenate([half, half[:, ::-1]], axis=1) + pattern("tint", label, channels)
    cells += 0.5 * rng.standard_normal(cells.shape, np.float32)
    small = (128 + 35 * cells).clip(0, 255).astype(np.uint8)
    return {"image": _grainy(resize(small, *size, "bilinear"), noise, rng), "label": label}


def images(
    n: int,
    size: int | Sequence[int] = 32,
    num_classes: int = 10,
    channels: int = 3,
    noise: float = 0.1,
    seed: int = 0,
) -> Dataset:
    """`{"image", "label"}`: blots of colour whose layout and tint tell the class."""
    options = counts(num_classes=num_classes, channels=channels) | amounts(noise=noise)
    arguments.choice("channels", channels, (1, 3))
    return Synthetic("images", _picture, n, seed, size=checks.size(size), **options)


def _outline(shape: str, x: Array, y: Array) -> Array:
    """Which points lie in the shape, which reaches from -1 to 1."""
    inside: Array = np.maximum(abs(x), abs(y)) <= 1
    if shape == "circle":
        return inside & (np.hypot(x, y) <= 1)
    if shape == "triangle":
        return inside & (2 * abs(x) <= y + 1)
    return inside & (np.minimum(abs(x), abs(y)) <= 0.3) if shape == "cross" else inside


def _captioned(rng: Any, size: tuple[int, int], noise: float) -> dict[str, Any]:
    label, row, column = rng.integers((len(_COLOURS) * len(_SHAPES), 2, 2)).tolist()
    colour, shape = list(_COLOURS)[label // len(_SHAPES)], _SHAPES[label % len(_SHAPES)]
    radius = min(size) * rng.uniform(0.18, 0.22)
    y, x = (
        (np.arange(length) + 0.5 - length * (0.25 + half / 2 + rng.uniform(-0.02, 0.02))) / radius
        for length, half in zip(size, (row, column), strict=True)
    )
    pixels = np.full((*size, 3), 30, np.uint8)
    pixels[_outline(shape, x, y[:, None])] = _COLOURS[colour]
    caption = f"a {colour} {shape} at the {('top', 'bottom')[row]} {('left', 'right')[column]}"
    return {"image": _grainy(pixels, noise, rng), "text": caption, "label": label}


def image_text_pairs(
    n: int, size: int | Sequence[int] = 32, noise: float = 0.05, seed: int = 0
) -> Dataset:
    """`{"image", "text", "label"}`, such as "a red circle at the top left".

    The label numbers the 24 pairs of a colour and a shape.
    """
    size = checks.size(size)
    arguments.integer("size", min(size), _SMALLEST_WITH_SHAPES)
    return Synthetic("image_text_pairs", _captioned, n, seed, size=size, **amounts(noise=noise))
