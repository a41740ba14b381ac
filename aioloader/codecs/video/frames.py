"""Decoding chosen frames, and no more of the others than they need."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from aioloader.codecs.video.container import Source, damaged, ffmpeg_errors
from aioloader.codecs.video.decoder import decode_packet, prepared
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.packets import open_packets
from aioloader.codecs.video.pixels import upright_pixels
from aioloader.codecs.video.scan import scan
from aioloader.codecs.video.units import Units
from aioloader.sample import Array, Indices

Write: TypeAlias = Callable[[int, Array], None]
"""Takes a place in the clip and its frame, as a view of upright RGB pixels."""

_P_OR_B = (2, 3)  # among FFmpeg's picture types
_SPARE_DELAY = 2
"""For B-frames that an edit list hides, or that the file doesn't declare."""


class _OutOfOrderError(Exception):
    """The stream has B-frames that its times don't tell of, as when a raw one was put in an MP4."""


class _TooSoonError(Exception):
    """The keyframe only began to refresh the picture, as in streams made for low latency."""


def decode_frames(source: Source, index: VideoIndex, frames: Indices, write: Write) -> None:
    """Call `write` for each of `frames`. If it raises, what was written is worthless."""
    with contextlib.suppress(_OutOfOrderError, _TooSoonError):
        try:
            return _decode(source, index, frames, write)
        except _TooSoonError:
            starts = np.full(len(index), index.keyframes[0])
            return _decode(source, dataclasses.replace(index, starts=starts), frames, write)
        except _OutOfOrderError:
            mended = scan(source, decoding=True)
            first = np.searchsorted(mended.times, index.times[0])  # `index` may be of a segment
            if np.array_equal(mended.times[first : first + len(index)], index.times):
                return _decode(source, mended, first + frames, write)
    raise damaged("its frames are out of order")


def _decode(source: Source, index: VideoIndex, frames: Indices, write: Write) -> None:
    places: dict[int, list[int]] = {}
    for place, packet in enumerate(index.packets[frames].tolist()):
        places.setdefault(packet, []).append(place)
    with ffmpeg_errors(), open_packets(source, index) as (context, read):
        prepared(context, index.delay + _SPARE_DELAY)
        for run in index.runs(frames):
            for frame in _wanted_frames(context, index, run, read(run), set(places)):
                pixels = upright_pixels(frame, index)
                for place in places.pop(frame.pts):
                    write(place, pixels)
                del pixels  # the next one reuses its memory: fresh pages cost more than converting
    if places:
        raise damaged(f"frame {frames[min(min(places.values()))]} is missing")


def _wanted_frames(
    context: Any, index: VideoIndex, run: range, packets: Iterator[Any], wanted: set[int]
) -> Iterator[Any]:
    """Those of the `wanted` packets. Every other that is decoded is checked too."""
    inside = np.flatnonzero((index.packets >= run.start) & (index.packets < run.stop))
    numbers = dict(zip(index.packets[inside].tolist(), inside.tolist(), strict=True))
    # These lead an open GOP, and lack the frames before.
    leading = set(index.packets[inside[index.starts[inside] < run.start]].tolist())
    units, reorders = Units(context), index.delay > 0
    awaited: set[int] = set()

    def decoded() -> Iterator[Any]:
        for number, packet in zip(run, packets, strict=True):
            # Without declared B-frames, a disposable frame may be the only sign of undeclared ones.
            if number in wanted or not (reorders and units.is_disposable(packet)):
                if units.has_hole(packet):
                    raise damaged(f"part of packet {number} is blank")
                if number in numbers and number not in leading:
                    awaited.add(numbers[number])
                yield from decode_packet(context, packet, number)
        yield from context.decode(None)
        context.flush_buffers()

    last, started, can_go_back = -1, False, run.start > index.keyframes[0]
    for frame in decoded():
        if frame.pts in leading or not (started or frame.pts == run.start or frame.pts in numbers):
            continue
        if can_go_back and not started and (frame.pts != run.start or frame.pict_type in _P_OR_B):
            raise _TooSoonError
        started = True
        if frame.is_corrupt:
            raise damaged(f"packet {frame.pts} can't be decoded in full")
        if (number := numbers.get(frame.pts)) is not None:
            if number <= last:
                raise _OutOfOrderError
            last = number
            awaited.discard(number)
            if frame.pts in wanted:
                yield frame
    if can_go_back and not started:
        raise _TooSoonError
    if awaited:
        raise damaged(f"frame {min(awaited)} is missing")
