"""A decoded frame to upright RGB."""

import threading
from typing import Any

import numpy as np

from aioloader.codecs.video.container import library
from aioloader.codecs.video.index import VideoIndex
from aioloader.sample import Array

_DIRECT = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")
"""At an even height, swscale converts these without interpolating their colour planes."""
_MATRICES = (1, 2, 4, 5, 6, 7, 9)
_UNSPECIFIED = 2

_per_thread = threading.local()


def upright_pixels(frame: Any, index: VideoIndex) -> Array:
    """A view, at the index's size even if the stream has changed its own."""
    if not hasattr(_per_thread, "scaler"):
        _per_thread.scaler = library().video.reformatter.VideoReformatter()
    height, width = index.orientation.size(index.height, index.width)
    name = frame.format.name
    if name.startswith("yuv"):
        if frame.colorspace not in _MATRICES:  # swscale refuses it, where players take BT.601
            frame.colorspace = _UNSPECIFIED
        is_direct = name in _DIRECT and (frame.height, frame.width) == (height, width)
        if not is_direct or height % 2 or frame.interlaced_frame:
            frame = _untagged(frame)
    rgb = _per_thread.scaler.reformat(
        frame, width, height, "rgb24", interpolation="BICUBIC", threads=1
    )
    return index.orientation.upright(rgb.to_ndarray())


def _untagged(frame: Any) -> Any:
    """A copy that doesn't say where its colour samples lie, nor that it is interlaced.

    swscale's call for frames heeds both, and its older one, which torchcodec uses, neither.
    """
    copy = library().VideoFrame(frame.width, frame.height, frame.format.name)
    copy.colorspace, copy.color_range = frame.colorspace, frame.color_range
    for plane, into in zip(frame.planes, copy.planes, strict=True):
        rows, target = (np.frombuffer(p, np.uint8).reshape(p.height, -1) for p in (plane, into))
        length = min(rows.shape[1], target.shape[1])
        target[:, :length] = rows[:, :length]
    return copy
