"""Where boxes and keypoints lie after a move. The arithmetic is torchvision's, step for step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader.sample import Array
from aioloader.targets import Boxes, BoxFormat, Keypoints, in_format
from aioloader.transforms.moves import Crop, Flip, Margin, Mirror, Move, Scale, Trim
from aioloader.transforms.warps import Warp

_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


def move_boxes(
    boxes: Boxes, height: int, width: int, moves: Sequence[Move], clamps: bool = True
) -> Boxes:
    values, format = _as_floats(boxes.array), boxes.format
    for move in moves:
        after = move.size_after(height, width)
        if isinstance(move, Scale):
            values *= np.array((move.width / width, move.height / height) * 2, np.float32)
        elif isinstance(move, Mirror | Flip):
            _flip_boxes(values, format, *((0, width) if isinstance(move, Mirror) else (1, height)))
        else:
            values = in_format(values, format, "xyxy")
            if isinstance(move, Warp):
                corners = move.points_after(values[..., _CORNERS], height, width)
                values = np.concatenate([corners.min(-2), corners.max(-2)], -1)
            else:
                values += np.array(_shift(move) * 2, values.dtype)
            if clamps and not isinstance(move, Trim):
                values = np.minimum(np.maximum(values, 0), np.array(after[::-1] * 2, values.dtype))
            values = in_format(values, "xyxy", format)
        values, (height, width) = _rounded(values, boxes.dtype), after
    return boxes._with(_restored(values, boxes.dtype))


def _flip_boxes(values: Array, format: BoxFormat, axis: int, length: int) -> None:
    if format == "xyxy":
        values[..., axis::2] = length - values[..., axis::2][..., ::-1]
    elif format == "xywh":
        values[..., axis] = length - (values[..., axis] + values[..., axis + 2])
    else:
        values[..., axis] = length - values[..., axis]


def move_keypoints(points: Keypoints, height: int, width: int, moves: Sequence[Move]) -> Keypoints:
    values = _as_floats(points.array)
    places = values[..., :2]
    for move in moves:
        if isinstance(move, Scale):
            places *= np.array((move.width / width, move.height / height), np.float32)
        elif isinstance(move, Mirror):
            places[..., 0] = width - 1 - places[..., 0]
        elif isinstance(move, Flip):
            places[..., 1] = height - 1 - places[..., 1]
        elif isinstance(move, Warp):
            places[...] = move.points_after(places, height, width)
        else:
            places += np.array(_shift(move), values.dtype)
        height, width = move.size_after(height, width)
        if isinstance(move, Crop) or (isinstance(move, Warp) and not move.expanded):
            hide_outside(values, height, width)
        places[...] = _rounded(places, points.dtype)
    return points._with(_restored(values, points.dtype))


def hide_outside(points: Array, height: int, width: int) -> None:
    """Set the visibility, if there is one, of the points that are not in the image to 0."""
    if points.shape[-1] == 3:
        inside = (points[..., :2] >= 0) & (points[..., :2] < (width, height))
        points[..., 2] *= inside.all(-1)


def _shift(move: Crop | Margin) -> tuple[int, int]:
    if isinstance(move, Crop):
        return -move.left, -move.top
    if move.mode in ("reflect", "symmetric"):
        raise ValueError(
            f'padding_mode="{move.mode}" would show copies of objects without their boxes or '
            'keypoints. Use "constant" or "edge"'
        )
    return move.left, move.top


def _as_floats(values: Array) -> Array:
    return values.astype(np.float64 if values.dtype == np.float64 else np.float32)


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    """As `dtype` would hold them, so that several steps at once give what they do one by one."""
    if dtype == values.dtype:
        return values
    return values.astype(dtype).astype(values.dtype) if dtype.kind == "f" else np.trunc(values)


def _restored(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind != "f" and values.size:
        least, most = values.min(), values.max()
        if least < np.iinfo(dtype).min or most > np.iinfo(dtype).max:
            raise ValueError(
                f"coordinates from {least:g} to {most:g} don't fit in {dtype}. Make them floats"
            )
    return values.astype(dtype, copy=False)
