"""EXIF orientation: how stored pixels are turned to stand upright."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aioloader.codecs.resize import Box
from aioloader.sample import Array

_ORIENTATION_TAG = 0x0112


class Orientation(NamedTuple):
    """Swap the axes if `transposed`, and then flip."""

    transposed: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def upright(self, stored: Array) -> Array:
        """A view of the pixels as they are meant to be seen."""
        pixels = stored.swapaxes(0, 1) if self.transposed else stored
        return pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def stored(self, upright: Array) -> Array:
        """The view through which stored pixels must be written to end up upright."""
        if self == UPRIGHT:
            return upright
        pixels = upright[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
        return pixels.swapaxes(0, 1) if self.transposed else pixels

    def size(self, height: int, width: int) -> tuple[int, int]:
        """The upright size of a stored image, or the stored size of an upright one."""
        return (width, height) if self.transposed else (height, width)

    def stored_box(self, box: Box, height: int, width: int) -> Box:
        """Where a box in the upright image of this size lies in the stored one."""
        top = height - box.top - box.height if self.flip_rows else box.top
        left = width - box.left - box.width if self.flip_columns else box.left
        if self.transposed:
            return Box(left, top, box.width, box.height)
        return Box(top, left, box.height, box.width)


UPRIGHT = Orientation()

_BY_TAG = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, flip_columns=True),
    7: Orientation(transposed=True, flip_rows=True, flip_columns=True),
    8: Orientation(transposed=True, flip_rows=True),
}


def numbered(number: int) -> Orientation:
    return _BY_TAG.get(number, UPRIGHT)


def read_orientation(read_exif: Callable[[], Mapping[int, Any]]) -> Orientation:
    try:
        return numbered(read_exif().get(_ORIENTATION_TAG, 1))
    except Exception:  # Pillow fails in many ways on broken EXIF, and the pixels are still good
        return UPRIGHT
