"""Decoding chosen frames, and no more of the others than they need."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from aioloader.codecs.video.container import (
    Source,
    damaged,
    ffmpeg_errors,
    library,
    open_file,
    open_stream,
    read_at,
    truncated,
)
from aioloader.codecs.video.decoder import check_frame, decode_packet, new_decoder, prepared
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.scan import packets_of, scan
from aioloader.sample import Array, Indices

Write: TypeAlias = Callable[[int, Array], None]
"""Takes a place in the clip and its frame, as a view of upright RGB pixels."""
_Packets: TypeAlias = Callable[[range], Iterator[Any]]

# HEVC is not among them: it calls a frame unreferenced that a higher temporal layer may need.
_SKIPPING = ("h264",)
_per_thread = threading.local()


class _OutOfOrder(Exception):
    pass


def decode_frames(source: Source, index: VideoIndex, frames: Indices, write: Write) -> None:
    """Call `write` for each of `frames`, or raise."""
    try:
        _decode(source, index, frames, write)
    except _OutOfOrder:  # as when a raw stream with B-frames was put into a container
        decoded = scan(source, decoding=True)
        if len(decoded) == len(index):
            with contextlib.suppress(_OutOfOrder):
                return _decode(source, decoded, frames, write)
        raise damaged("its frames are out of order") from None


def _decode(source: Source, index: VideoIndex, frames: Indices, write: Write) -> None:
    places: dict[int, list[int]] = {}
    for place, packet in enumerate(index.packets[frames].tolist()):
        places.setdefault(packet, []).append(place)
    with ffmpeg_errors(), _opened(source, index) as (context, packets):
        for run in index.runs(frames):
            for frame in _checked(index, run, _frames(context, packets(run), run, places, index)):
                if frame.pts in places:
                    pixels = _upright_pixels(frame, index)
                    for place in places.pop(frame.pts):
                        write(place, pixels)
    if places:
        raise damaged(f"frame {frames[min(min(places.values()))]} is missing")


def _frames(
    context: Any, packets: Iterator[Any], run: range, wanted: dict[int, Any], index: VideoIndex
) -> Iterator[Any]:
    skips = context.name in _SKIPPING and index.reorders
    for number, packet in zip(run, packets, strict=False):
        if skips:
            context.skip_frame = "DEFAULT" if number in wanted else "NONREF"
        yield from decode_packet(context, packet, number)
    yield from context.decode(None)
    context.flush_buffers()


def _checked(index: VideoIndex, run: range, frames: Iterator[Any]) -> Iterator[Any]:
    inside = np.flatnonzero((index.packets >= run.start) & (index.packets < run.stop))
    numbers = dict(zip(index.packets[inside].tolist(), inside.tolist(), strict=True))
    last = -1
    for frame in frames:
        number = numbers.get(frame.pts)
        if number is not None and index.starts[number] < run.start:
            continue  # it leads an open GOP, and lacks the frames before
        check_frame(frame)
        if number is not None:
            if number <= last:
                raise _OutOfOrder
            last = number
            yield frame


def _upright_pixels(frame: Any, index: VideoIndex) -> Array:
    if not hasattr(_per_thread, "scaler"):
        _per_thread.scaler = library().video.reformatter.VideoReformatter()
    height, width = index.orientation.size(index.height, index.width)
    rgb = _per_thread.scaler.reformat(frame, width, height, "rgb24", threads=1)
    return index.orientation.upright(rgb.to_ndarray())


@contextlib.contextmanager
def _opened(source: Source, index: VideoIndex) -> Iterator[tuple[Any, _Packets]]:
    if index.codec is not None:
        with open_file(source) as file:
            yield new_decoder(index.codec), functools.partial(_read_packets, file, index)
    else:
        with open_stream(source) as stream:
            yield prepared(stream.codec_context), functools.partial(_demux_packets, stream, index)


def _read_packets(file: IO[bytes], index: VideoIndex, run: range) -> Iterator[Any]:
    new_packet, some = library().Packet, slice(run.start, run.stop)
    for place, size in zip(index.positions[some].tolist(), index.sizes[some].tolist(), strict=True):
        if len(data := read_at(file, place, size)) < size:
            raise truncated()
        packet = new_packet(size)  # made from bytes, it would lack the padding that decoders read
        packet.update(data)
        yield packet


def _demux_packets(stream: Any, index: VideoIndex, run: range) -> Iterator[Any]:
    packets = _from_packet(stream, index, run.start)
    for number in run:
        packet = next(packets, None)
        if packet is None or packet.size != index.sizes[number]:
            raise damaged(f"packet {number} is missing")
        yield packet


def _from_packet(stream: Any, index: VideoIndex, start: int) -> Iterator[Any]:
    """Demuxers differ in the time that they seek by, so one may have to be sent further back."""
    if start == 0:
        return iter(packets_of(stream))
    earlier = index.keyframes[index.keyframes <= start][::-1]
    for keyframe in (*earlier[:3], 0):
        stream.container.seek(int(index.seek_times[keyframe]), stream=stream)
        packets = packets_of(stream)
        for packet in packets:
            if packet.pos == index.positions[start] and packet.size == index.sizes[start]:
                return itertools.chain([packet], packets)
            if packet.pos is not None and packet.pos > index.positions[start]:
                break
    raise damaged(f"packet {start} can't be found")
