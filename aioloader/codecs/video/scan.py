"""The index of any video, from a pass over its packets."""

from array import array
from typing import Any

import numpy as np

from aioloader.codecs.limits import check_video_length
from aioloader.codecs.orientation import UPRIGHT, Orientation
from aioloader.codecs.video.container import Source, damaged, open_stream
from aioloader.codecs.video.decoder import decode_packet, prepared
from aioloader.codecs.video.index import VideoIndex, orientation_of, starts_of
from aioloader.errors import FormatError
from aioloader.sample import Indices

_NO_TIME = -(2**63)


def scan(source: Source, decoding: bool = False) -> VideoIndex:
    """With `decoding`, or where the packets' times leave doubt, the decoder orders the frames."""
    rows, picture = array("q"), None
    with open_stream(source) as stream:
        context, tick = prepared(stream.codec_context), stream.time_base
        is_vp8, is_avi = context.name == "vp8", stream.container.format.name == "avi"
        started = False
        for number, packet in enumerate(packets_of(stream)):
            check_video_length(number)
            if packet.is_corrupt:
                raise damaged(f"packet {number} is incomplete")
            time = packet.dts if is_avi or packet.pts is None else packet.pts
            hidden = packet.is_discard or (is_vp8 and not memoryview(packet)[0] & 0x10)
            place = -1 if packet.pos is None else packet.pos
            time = _NO_TIME if time is None else time
            rows.extend((place, packet.size, time, packet.is_keyframe, hidden))
            started = started or packet.is_keyframe
            if started and picture is None:
                picture = _picture(decode_packet(context, packet, number))
        if not started:
            raise FormatError(
                "the video has no frames" if not rows else "the video has no keyframe"
            )
        picture = picture or _picture(context.decode(None))
        # In AVI, MPEG-4 packs two frames in a packet, and has packets without one.
        may_reorder, packed = context.has_b_frames, is_avi and context.name == "mpeg4"
    if picture is None:
        raise damaged("none of its frames can be decoded")
    positions, sizes, ticks, is_key, is_hidden = np.array(rows, np.int64).reshape(-1, 5).T.copy()
    keyframes, shown = np.flatnonzero(is_key), np.flatnonzero(is_hidden == 0)
    packets = shown[np.argsort(ticks[shown], kind="stable")]
    starts = starts_of(packets, keyframes, ticks)
    untold = (np.diff(packets) > 0).all() or not np.diff(ticks[packets]).all()
    if decoding or packed or (may_reorder and untold) or (starts < 0).any():
        order = _decoded_order(source, int(keyframes[0]))
        ranks = np.full(len(ticks), len(order))
        ranks[order] = np.arange(len(order))
        packets = order[is_hidden[order] == 0]
        starts = np.maximum(starts_of(packets, keyframes, ranks), keyframes[0])
    if not len(packets):
        raise FormatError("the video has no frames")
    if ticks[packets].min() == _NO_TIME:
        raise damaged("some of its frames have no time")
    times = np.sort(ticks[packets]) * float(tick.numerator) / tick.denominator
    return VideoIndex(times, packets, keyframes, starts, positions, sizes, ticks, *picture)


def packets_of(stream: Any) -> Any:
    return (packet for packet in stream.container.demux(stream) if packet.size)


def _picture(frames: list[Any]) -> tuple[int, int, Orientation] | None:
    """The upright height and width of the first frame, and how it is turned."""
    if not frames:
        return None
    matrix, orientation = frames[0].side_data.get("DISPLAYMATRIX"), UPRIGHT
    if matrix is not None:
        orientation = orientation_of(np.frombuffer(matrix, np.int32).reshape(3, 3))
    return *orientation.size(frames[0].height, frames[0].width), orientation


def _decoded_order(source: Source, first: int) -> Indices:
    order: list[int] = []
    with open_stream(source) as stream:
        context = prepared(stream.codec_context)
        for number, packet in enumerate(packets_of(stream)):
            if number >= first:
                order += (frame.pts for frame in decode_packet(context, packet, number))
        order += (frame.pts for frame in context.decode(None))
    return np.array(order, np.int64)
