"""Masks after moves. Any run of crops, resizes, flips and margins is one choice of rows and one
of columns, so a stack of masks is copied once for all of them.
"""

import math
from collections.abc import Sequence

import numpy as np

from aioloader.sample import Array, Indices
from aioloader.targets import Mask
from aioloader.transforms.moves import Crop, Margin, Mirror, Move, Scale
from aioloader.transforms.warps import Warp

_NEW = -1
"""The source of a row or column that is filled."""


def move_mask(mask: Mask, moves: Sequence[Move]) -> Mask:
    if not moves:
        return mask
    planes = mask.array.reshape(math.prod(mask.shape[:-2]), *mask.shape[-2:])
    rows, columns = map(np.arange, planes.shape[1:])
    for move in moves:
        if isinstance(move, Warp):
            planes = _warped(_gathered(planes, rows, columns, mask.fill), move, mask.fill)
            rows, columns = map(np.arange, planes.shape[1:])
        elif isinstance(move, Crop):
            rows, columns = rows[move.top :][: move.height], columns[move.left :][: move.width]
        elif isinstance(move, Scale):
            rows = _scaled(rows, move.height, move.interpolation)
            columns = _scaled(columns, move.width, move.interpolation)
        elif isinstance(move, Margin):
            rows = _padded(rows, move.top, move.bottom, move.mode)
            columns = _padded(columns, move.left, move.right, move.mode)
        elif isinstance(move, Mirror):
            columns = columns[::-1]
        else:
            rows = rows[::-1]
    if not isinstance(moves[-1], Warp):
        planes = _gathered(planes, rows, columns, mask.fill)
    return mask._with(planes.reshape(*mask.shape[:-2], *planes.shape[1:]))


def _scaled(sources: Indices, length: int, interpolation: str) -> Indices:
    """As torchvision, in float32. It samples pixels' centres only if the image's are sampled."""
    places = np.arange(length, dtype=np.float32) + (0.5 if interpolation == "nearest" else 0)
    places *= np.float32(len(sources)) / np.float32(length)
    return sources.take(places.astype(np.intp), mode="clip")


def _padded(sources: Indices, before: int, after: int, mode: str) -> Indices:
    if mode == "constant":
        return np.concatenate([np.full(before, _NEW), sources, np.full(after, _NEW)])
    padded: Indices = np.pad(sources, (before, after), mode)  # type: ignore[call-overload]
    return padded


def _gathered(planes: Array, rows: Indices, columns: Indices, fill: float) -> Array:
    # Rows are copied whole and columns value by value, so the columns go where there is less.
    if len(rows) <= planes.shape[1]:
        planes = _with_columns(planes.take(rows, 1), columns)
    else:
        planes = _with_columns(planes, columns).take(rows, 1)
    planes[:, rows == _NEW] = fill
    planes[:, :, columns == _NEW] = fill
    return planes


def _with_columns(planes: Array, columns: Indices) -> Array:
    """Most rows of an object's mask are empty, and finding those is far quicker than copying."""
    if len(planes) > 1 and planes.dtype.kind in "bu":
        used = planes.view(f"u{planes.itemsize}").max(2) > 0
        if 2 * np.count_nonzero(used) < used.size:
            chosen = np.zeros((*used.shape, len(columns)), planes.dtype)
            chosen[used] = planes[used].take(columns, 1)
            return chosen
    return planes.take(columns, 2)


def _warped(planes: Array, warp: Warp, fill: float) -> Array:
    count, height, width = planes.shape
    pixels = np.empty((count, height * width + 1), planes.dtype)
    pixels[:, :-1], pixels[:, -1] = planes.reshape(count, height * width), fill
    return pixels.take(warp.sources(height, width), 1)
