"""Reading stretches of a video's packets: straight from their places, or through a demuxer."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import IO, Any

from aioloader.codecs.video.container import (
    Source,
    damaged,
    open_file,
    open_stream,
    read_at,
    truncated,
)
from aioloader.codecs.video.decoder import new_decoder, packet_of
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.scan import packets_of


@contextlib.contextmanager
def open_packets(
    source: Source, index: VideoIndex
) -> Iterator[tuple[Any, Callable[[range], Iterator[Any]]]]:
    """A decoder, and a function that gives a stretch of packets. Stretches must come in order."""
    if index.codec is not None:
        with open_file(source) as file:
            yield new_decoder(index.codec), functools.partial(_read_packets, file, index)
    else:
        with open_stream(source) as stream:
            yield stream.codec_context, functools.partial(_demux_packets, stream, index)


def _read_packets(file: IO[bytes], index: VideoIndex, run: range) -> Iterator[Any]:
    some = slice(run.start, run.stop)
    for place, size in zip(index.positions[some].tolist(), index.sizes[some].tolist(), strict=True):
        if len(data := read_at(file, place, size)) < size:
            raise truncated()
        yield packet_of(data)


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
        return packets_of(stream)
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
