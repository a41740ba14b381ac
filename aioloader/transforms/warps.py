"""Turns, shears and shifts of an image, through Pillow."""

import math
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs.resize import restore_dtype
from aioloader.sample import Array
from aioloader.transforms.layouts import pixel_of

WARP_INTERPOLATIONS = ("nearest", "bilinear", "bicubic")


class Warp(NamedTuple):
    """The result's pixel (x, y) comes from (ax + by + c, dx + ey + f)."""

    matrix: tuple[float, float, float, float, float, float]
    height: int
    width: int
    interpolation: str = "nearest"
    fill: Any = 0
    expanded: bool = False

    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return self.height, self.width

    def apply(self, image: Array) -> Array:
        height, width, channels = image.shape
        fill = pixel_of(self.fill, image)
        if image.dtype == np.uint8 and channels == 3:
            return self._resample(image, tuple(fill.tolist()))
        if self.interpolation == "nearest":  # by moving places, any dtype keeps its exact values
            places = np.arange(height * width, dtype=np.int32).reshape(height, width)
            pixels = np.concatenate([image.reshape(-1, channels), fill[None]])
            return pixels.take(self._resample(places, height * width), axis=0)
        planes = image.transpose(2, 0, 1).astype(np.float32)
        moved = [
            self._resample(plane, float(level)) for plane, level in zip(planes, fill, strict=True)
        ]
        return restore_dtype(np.stack(moved, 2), image.dtype)

    def sources(self, height: int, width: int) -> Array:
        """For each pixel, the flat index of the nearest source. `height * width` if it is new."""
        a, b, c, d, e, f = self.matrix
        x, y = np.arange(self.width) + 0.5, np.arange(self.height)[:, None] + 0.5
        columns, rows = a * x + (b * y + c), d * x + (e * y + f)
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        return np.where(inside, rows.astype(int) * width + columns.astype(int), height * width)

    def points_after(self, points: Array, height: int, width: int) -> Array:
        """Where the points (x, y) of an image of this size come to lie."""
        a, b, c, d, e, f = self.matrix
        forward = np.array([[e, -d], [-b, a]]) / (a * e - b * d)
        shift = -np.array([c, f]) @ forward
        if self.expanded:  # as torchvision, which leaves out the spare part of a pixel
            shift = -(np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ forward).min(0)
        moved: Array = (points @ forward + shift).astype(points.dtype)
        return moved

    def _resample(self, pixels: Array, fill: Any) -> Array:
        from PIL import Image

        size, kernel = (self.width, self.height), Image.Resampling[self.interpolation.upper()]
        source = Image.fromarray(pixels)
        return np.asarray(
            source.transform(size, Image.Transform.AFFINE, self.matrix, kernel, fillcolor=fill)
        )


def rotation(
    degrees: float,
    height: int,
    width: int,
    center: tuple[float, float] | None = None,
    expand: bool = False,
) -> Warp:
    # Rounded, so that a quarter turn is exact.
    cos, sin = (round(part(math.radians(degrees % 360)), 15) for part in (math.cos, math.sin))
    source_x, source_y = x, y = center or (width / 2, height / 2)
    if expand:
        reach_x = (width * abs(cos) + height * abs(sin)) / 2
        reach_y = (width * abs(sin) + height * abs(cos)) / 2
        source_x, source_y = width / 2, height / 2
        width = math.ceil(source_x + reach_x) - math.floor(source_x - reach_x)
        height = math.ceil(source_y + reach_y) - math.floor(source_y - reach_y)
        if not cos:  # half pixels would add a row and a column
            width, height = round(2 * reach_x), round(2 * reach_y)
        x, y = width / 2, height / 2
    matrix = (cos, -sin, source_x - cos * x + sin * y, sin, cos, source_y - sin * x - cos * y)
    return Warp(matrix, height, width, expanded=expand)


def affine(
    degrees: float,
    shift: tuple[float, float],
    scale: float,
    shear: tuple[float, float],
    height: int,
    width: int,
    center: tuple[float, float] | None = None,
) -> Warp:
    """Shear along x and then y, turn clockwise and scale, all about `center`, and then shift."""
    cos, sin = (round(part(math.radians(degrees % 360)), 15) for part in (math.cos, math.sin))
    along_x, along_y = (math.tan(math.radians(angle)) for angle in shear)
    unshear = np.array([[1, along_x], [0, 1]]) @ np.array([[1, 0], [along_y, 1]])
    back = unshear @ np.array([[cos, sin], [-sin, cos]]) / scale
    middle = np.array(center or (width / 2, height / 2))
    (a, b), (d, e) = back.tolist()
    c, f = (middle - back @ (middle + shift)).tolist()
    return Warp((a, b, c, d, e, f), height, width)
