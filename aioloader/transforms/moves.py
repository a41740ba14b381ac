"""Moves of pixels. A geometric transform draws them from an image's size alone, so they can be
known before the image is decoded, and repeated on its targets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.codecs.jpeg import Window
from aioloader.codecs.resize import Box, own_copy, resize
from aioloader.sample import Array
from aioloader.transforms.layouts import pixel_of
from aioloader.transforms.warps import Warp


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return self.height, self.width

    def apply(self, image: Array) -> Array:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


class Trim(Crop):
    """A crop that a margin completes, so boxes are clamped only after that."""

    __slots__ = ()


class Scale(NamedTuple):
    height: int
    width: int
    interpolation: str

    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return self.height, self.width

    def apply(self, image: Array) -> Array:
        if image.shape[:2] == (self.height, self.width):
            return image
        return resize(image, self.height, self.width, self.interpolation)


class Margin(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    fill: Any = 0
    mode: Any = "constant"

    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return height + self.top + self.bottom, width + self.left + self.right

    def apply(self, image: Array) -> Array:
        height, width, channels = image.shape
        if self.mode != "constant":
            widths = ((self.top, self.bottom), (self.left, self.right), (0, 0))
            padded: Array = np.pad(image, widths, self.mode)
            return padded
        padded = np.full((*self.size_after(height, width), channels), pixel_of(self.fill, image))
        padded[self.top : self.top + height, self.left : self.left + width] = image
        return padded


class Mirror(NamedTuple):
    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def apply(self, image: Array) -> Array:
        return image[:, ::-1]


class Flip(NamedTuple):
    def size_after(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def apply(self, image: Array) -> Array:
        return image[::-1]


Move: TypeAlias = Crop | Scale | Margin | Mirror | Flip | Warp


def apply_moves(image: Array, moves: Sequence[Move]) -> Array:
    """The result may be a read-only or strided view of `image`."""
    for move in moves:
        image = move.apply(image)
    return image


def moved_image(image: Array, moves: Sequence[Move]) -> Array:
    """A copy of its own, with as many axes as `image`."""
    moved = own_copy(apply_moves(np.atleast_3d(image), moves))
    return moved if image.ndim == 3 else moved[..., 0]


def for_mask(move: Move) -> Move:
    """A mask holds class numbers, which must not be blended or painted."""
    if isinstance(move, Scale):
        return move._replace(interpolation="nearest")
    if isinstance(move, Warp):
        return move._replace(interpolation="nearest", fill=0)
    return move._replace(fill=0) if isinstance(move, Margin) else move


def leading_window(
    moves: Sequence[Move], height: int, width: int, stop_at_scale: bool = False
) -> tuple[Window | None, Sequence[Move]]:
    """Merge leading crops, one scaling and the crops after it. Also gives the moves left over."""
    source = box = Box(0, 0, height, width)
    interpolation, used = None, 0
    for move in moves:
        if isinstance(move, Crop) and not (interpolation and stop_at_scale):
            down, across = box.height / height, box.width / width
            top, left = box.top + move.top * down, box.left + move.left * across
            box = Box(top, left, move.height * down, move.width * across)
            source = source if interpolation else box
        elif isinstance(move, Scale) and interpolation is None:
            interpolation = move.interpolation
        else:
            break
        height, width = move.size_after(height, width)
        used += 1
    if not used:
        return None, moves
    return Window(source, box, height, width, interpolation or "nearest"), moves[used:]


def leading_flips(moves: Sequence[Move]) -> tuple[int, int, Sequence[Move]]:
    """The steps, 1 or -1, down and across that the first flips add up to, and the moves left."""
    down = across = 1
    for used, move in enumerate(moves):
        if type(move) is Mirror:
            across = -across
        elif type(move) is Flip:
            down = -down
        else:
            return down, across, moves[used:]
    return down, across, ()
