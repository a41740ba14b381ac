"""The index of any video, from a pass over its packets."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from aioloader.codecs.limits import check_video_length, check_video_size
from aioloader.codecs.orientation import UPRIGHT, Orientation
from aioloader.codecs.video.container import Source, damaged, library, open_file, open_stream
from aioloader.codecs.video.decoder import LARGEST_EMPTY_MPEG4, MOST_DELAY, decode_packet, prepared
from aioloader.codecs.video.index import VideoIndex, orientation_of, starts_of
from aioloader.codecs.video.structure import check_avi, check_matroska
from aioloader.errors import FormatError
from aioloader.sample import Array, Indices

_NO_TIME = -(2**63)
_VP8_UNSHOWN = 0x01
"""The flags of a frame that is there only for others to refer to."""


def scan(source: Source, *, decoding: bool = False, whole: bool = False) -> VideoIndex:
    """With `decoding`, or where the packets leave doubt, the decoder tells the order of frames.

    With `whole`, a video that is too large to be decoded whole is refused before that.
    """
    with open_stream(source) as stream:
        rows, picture = _read_packets(stream)
        _check_complete(source, stream, rows)
        tick, context = stream.time_base, stream.codec_context
        may_reorder, is_mpeg4 = context.has_b_frames, context.name == "mpeg4"
        has_palette = context.pix_fmt == "pal8"
    positions, sizes, ticks, is_key, is_hidden = rows.T.copy()
    is_empty = sizes <= (LARGEST_EMPTY_MPEG4 if is_mpeg4 else 0)
    keyframes = np.flatnonzero(is_key & ~is_empty)
    if not len(keyframes):
        raise FormatError("the video has no keyframe")
    if has_palette:  # it comes with the first packet, and changes with others
        keyframes = keyframes[:1]
    shown = np.flatnonzero((is_hidden == 0) & (sizes > 0))
    packets = shown[np.argsort(ticks[shown], kind="stable")]
    starts = starts_of(packets, keyframes, ticks)
    if whole:
        check_video_size(len(packets), *picture[:2])
    order_untold = (np.diff(packets) > 0).all() or not np.diff(ticks[packets]).all()
    if decoding or is_empty[shown].any() or (may_reorder and order_untold) or (starts < 0).any():
        order = _decoded_order(source, int(keyframes[0]))
        # Only the frames that lead the first keyframe may lack what they need.
        lost = np.setdiff1d(shown[~is_empty[shown]], order)
        if (lost > np.sort(order)[:2].max(initial=0)).any():
            raise damaged(f"packet {lost[-1]} gives no frame")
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


def packets_of(stream: Any) -> Iterator[Any]:
    """Without the one that PyAV adds at the end."""
    return (p for p in stream.container.demux(stream) if p.size or p.pos is not None)


def _read_packets(stream: Any) -> tuple[Array, tuple[int, int, Orientation]]:
    """A row for each packet, and the first keyframe's upright size and how it is turned."""
    rows, picture, context = array("q"), None, prepared(stream.codec_context)
    is_vp8, is_avi = context.name == "vp8", stream.container.format.name == "avi"
    for number, packet in enumerate(packets_of(stream)):
        check_video_length(number + 1)
        if packet.is_corrupt:
            raise damaged(f"packet {number} is incomplete")
        time = packet.dts if is_avi or packet.pts is None else packet.pts
        unshown = is_vp8 and packet.size and memoryview(packet)[0] & 0x11 == _VP8_UNSHOWN
        rows.extend(
            (
                *(-1 if packet.pos is None else packet.pos, packet.size),
                *(_NO_TIME if time is None else time, packet.is_keyframe),
                bool(packet.is_discard or unshown),
            )
        )
        if picture is None and packet.is_keyframe:
            # Even a keyframe that only begins to refresh the picture has its size.
            context.flags2 |= library().codec.context.Flags2.show_all
            picture = _picture([*decode_packet(context, packet, number), *context.decode(None)])
    if picture is None:
        raise FormatError(f"the video has no {'keyframe' if rows else 'frames'}")
    return np.frombuffer(rows, np.int64).reshape(-1, 5), picture


def _check_complete(source: Source, stream: Any, rows: Array) -> None:
    positions, _, ticks, is_key, _ = rows.T
    format, entries = stream.container.format.name, stream.index_entries
    is_matroska = format.startswith("matroska")
    with open_file(source) as file:
        if is_matroska:
            check_matroska(file, positions[0], len(rows))
        elif format == "avi":
            check_avi(file)
    if len(entries) > len(rows) and not is_matroska:
        raise damaged(f"only {len(rows):,} of its {len(entries):,} frames can be found")
    # A parser takes a damaged keyframe for none, and the file would seem to have been cut after it.
    key, listed = is_key.argmax(), next((entry for entry in entries if entry.is_keyframe), None)
    if not key or listed is None:
        return
    if listed.timestamp < ticks[key] if is_matroska else listed.pos <= positions[key - 1]:
        raise damaged("its first keyframe can't be decoded")


def _picture(frames: list[Any]) -> tuple[int, int, Orientation]:
    if not frames:
        raise damaged("its first keyframe can't be decoded")
    matrix, orientation = frames[0].side_data.get("DISPLAYMATRIX"), UPRIGHT
    if matrix is not None:
        orientation = orientation_of(np.frombuffer(matrix, np.int32).reshape(3, 3))
    return *orientation.size(frames[0].height, frames[0].width), orientation


def _decoded_order(source: Source, first: int) -> Indices:
    order: list[int] = []
    with open_stream(source) as stream:
        context = prepared(stream.codec_context, MOST_DELAY)
        for number, packet in enumerate(packets_of(stream)):
            if number >= first:
                order += (frame.pts for frame in decode_packet(context, packet, number))
        order += (frame.pts for frame in context.decode(None))
    if None in order or len(set(order)) < len(order):
        raise FormatError("the video's frames can't be matched to its packets. Encode it anew")
    return np.array(order, np.int64)
