"""Blurring and erasing. Arguments and results follow torchvision's."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from aioloader import arguments
from aioloader.codecs import native
from aioloader.codecs.resize import restore_dtype
from aioloader.sample import Array
from aioloader.transforms import checks
from aioloader.transforms.base import Transform
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.layouts import (
    as_image,
    has_fewest_channels_first,
    in_either_layout,
    pixel_of,
    white_of,
)

_ERASE_ATTEMPTS = 10
_NEGLIGIBLE_WEIGHT = 1e-8


class GaussianBlur(Transform):
    """Blur with an odd `kernel_size`, or (x, y), and a `sigma` that is fixed or from a range."""

    _kind = IMAGE

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)
    ) -> None:
        self.kernel_size = checks.size(kernel_size, "kernel_size")
        if not all(length % 2 for length in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, not {kernel_size!r}")
        self.sigma = checks.bounds("sigma", sigma if checks.is_sequence(sigma) else (sigma, sigma))
        self._random = self.sigma[0] < self.sigma[1]

    def _change(self, value: Any, rng: Any) -> Any:
        image = as_image(value, self)
        sigma = rng.uniform(*self.sigma) if self._random else self.sigma[0]
        dtype = np.promote_types(image.dtype, np.float32)
        across, down = (_weights(length, sigma).astype(dtype) for length in self.kernel_size)
        if (blurred := native.blur(image, across, down)) is not None:
            return blurred
        levels = _blur_along(0, _blur_along(1, image.astype(dtype), across), down)
        return restore_dtype(levels, image.dtype)


def _weights(length: int, sigma: float) -> Array:
    """For each distance from 0 on."""
    weights: Array = np.exp(-0.5 * (np.arange(length // 2 + 1) / sigma) ** 2)
    weights = weights[weights > _NEGLIGIBLE_WEIGHT]
    weights /= 2 * weights.sum() - 1
    return weights


def _blur_along(axis: int, levels: Array, weights: Array) -> Array:
    reach, count = len(weights) - 1, levels.shape[axis]
    widths = [(reach, reach) if n == axis else (0, 0) for n in range(levels.ndim)]
    padded = np.pad(levels, widths, "reflect")

    def shifted(by: int) -> Array:
        return padded[(slice(None),) * axis + (slice(reach + by, reach + by + count),)]

    blurred, both = levels * weights[0], np.empty_like(levels)
    for distance in range(1, reach + 1):
        np.add(shifted(-distance), shifted(distance), out=both)
        both *= weights[distance]
        blurred += both
    return blurred  # type: ignore[no-any-return]


class RandomErasing(Transform):
    """With probability `p`, overwrite a rectangle. It goes before or after `ToTensor`.

    `value` is a level, one for each channel, or "random": normal noise in a float image, and
    uniform noise in any other. `inplace` is torchvision's, and changes nothing.
    """

    _kind, _random = IMAGE, True

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] | Literal["random"] = 0,
        inplace: bool = False,
    ) -> None:
        arguments.flag("inplace", inplace)
        self.p = arguments.fraction("p", p)
        self.scale = checks.interval("scale", scale, 0, 1)
        self.ratio = checks.bounds("ratio", ratio)
        self.value = (
            arguments.choice("value", value, ["random"])
            if isinstance(value, str)
            else checks.fill(value, "value")
        )

    def _change(self, value: Any, rng: Any) -> Any:
        image = in_either_layout(value, self).copy("K")
        planar = has_fewest_channels_first(image.shape)
        pixels = image.transpose(1, 2, 0) if planar else np.atleast_3d(image)
        hole = self._draw_hole(pixels, rng) if rng.random() < self.p else None
        if hole is None:
            return image
        if self.value != "random":
            hole[...] = pixel_of(self.value, pixels)
        elif image.dtype.kind == "f":
            hole[...] = rng.standard_normal(hole.shape, np.float32)
        else:
            hole[...] = rng.integers(0, white_of(image.dtype), hole.shape, endpoint=True)
        return image

    def _draw_hole(self, pixels: Array, rng: Any) -> Array | None:
        height, width, _ = pixels.shape
        (least, most), (flattest, tallest) = self.scale, self.ratio
        for share, shape, y, x in rng.random((_ERASE_ATTEMPTS, 4)).tolist():
            area = height * width * (least + share * (most - least))
            ratio = flattest * (tallest / flattest) ** shape
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                top, left = int(y * (height - rows + 1)), int(x * (width - columns + 1))
                return pixels[top : top + rows, left : left + columns]
        return None
