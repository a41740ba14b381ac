"""The index of an ordinary MP4 or MOV file, from its header alone.

FFmpeg applies the edit list and gives each packet's place and decode time. What PyAV doesn't
show without reading the packets is read here: the composition offsets and the display matrix.
"""

import re
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from aioloader.codecs.limits import check_image_size, check_video_length
from aioloader.codecs.video.container import damaged, open_stream, read_at, truncated
from aioloader.codecs.video.decoder import LARGEST_EMPTY_MPEG4
from aioloader.codecs.video.index import Codec, VideoIndex, orientation_of, starts_of
from aioloader.errors import FormatError
from aioloader.sample import Array

BOX_HEADER_BYTES = 16
# Their packets and `_SETTINGS` are all that their decoders need, and each packet shows a frame.
_CODECS = ("h264", "hevc", "av1", "vp9", "mpeg4")
_SETTINGS = (
    *("extradata", "width", "height", "codec_tag"),
    *("color_range", "colorspace", "color_primaries", "color_trc"),
)
_BOX_NAME = re.compile(rb"[ -~]{4}")
_KEYFRAME, _DISCARD = 1, 2


def box_at(start: bytes | memoryview, left: int) -> tuple[bytes, int, int]:
    """A box's kind, the size of its header and its whole size, with `left` bytes to the end."""
    size, kind = struct.unpack_from(">I4s", start)
    if size == 1 and len(start) >= BOX_HEADER_BYTES:
        return kind, BOX_HEADER_BYTES, struct.unpack_from(">Q", start, 8)[0]
    return kind, 8, size or left


def read_movie(file: IO[bytes]) -> bytes:
    """The `moov` box. It reads no further, unless the file is in fragments."""
    end, position, movie = file.seek(0, 2), 0, b""
    while position + 8 <= end:
        kind, header, size = box_at(read_at(file, position, BOX_HEADER_BYTES), end - position)
        if position + size > end and kind in (b"moov", b"moof", b"mdat"):
            raise truncated()
        if movie and (size < header or not _BOX_NAME.fullmatch(kind)):  # FFmpeg would just stop
            raise damaged(f"its fragments break off at byte {position:,}")
        if size < header:
            break
        if kind == b"moov" and not movie:
            movie = read_at(file, position, size)
            if _find(memoryview(movie), b"moov", b"mvex") is None:
                break
        position += size
    if not movie:
        raise FormatError("the video has no header (moov). Its recording may have been cut short")
    return movie


def header_index(movie: bytes, file_size: int) -> VideoIndex | None:
    """The index from the `moov` box, or None if only reading the packets can tell."""
    try:
        return _index(movie, file_size)
    except (struct.error, ValueError, IndexError) as error:
        raise damaged("its header can't be read") from error


def _index(movie: bytes, file_size: int) -> VideoIndex | None:
    boxes = _need(memoryview(movie), b"moov")
    tracks = [body for kind, body in _boxes(boxes) if kind == b"trak" and _is_video(body)]
    if tracks and all(map(_is_encrypted, tracks)):
        raise FormatError("the video is encrypted. Decrypt it first")
    for track in tracks:  # before FFmpeg makes room for them
        if (sizes := _find(track, b"mdia", b"minf", b"stbl", b"stsz")) is not None:
            size, count = struct.unpack_from(">II", sizes, 4)
            check_video_length(count)
            if not size and _table(sizes[4:], ">u4").sum() > file_size:
                raise truncated()
    if not tracks or _find(boxes, b"mvex") is not None:
        return None
    with open_stream(movie, "mov") as stream:
        context, tick = stream.codec_context, stream.time_base
        if context.codec.canonical_name not in _CODECS:
            return None
        codec = Codec(context.name, {name: getattr(context, name) for name in _SETTINGS})
        tracks = [track for track in tracks if _track_id(track) == stream.id]
        entries = [(e.pos, e.size, e.timestamp, e.flags) for e in stream.index_entries]
    if len(tracks) != 1 or not entries:
        return None
    tables = _need(tracks[0], b"mdia", b"minf", b"stbl")
    stored_size = struct.unpack_from(">HH", _need(tables, b"stsd"), 40)[::-1]
    check_image_size(*stored_size)
    positions, sizes, decode_times, flags = np.array(entries, np.int64).T.copy()
    if (positions + sizes).max() > file_size:
        raise truncated()
    offsets = _composition_offsets(tables, positions)
    has_empty = sizes.min() <= (LARGEST_EMPTY_MPEG4 if codec.name == "mpeg4" else 0)
    if offsets is None or has_empty or not all(stored_size):
        return None
    ticks = decode_times + offsets
    shown = np.flatnonzero(flags & _DISCARD == 0)
    packets = shown[np.argsort(ticks[shown], kind="stable")]
    keyframes = np.flatnonzero(flags & _KEYFRAME)
    starts = starts_of(packets, keyframes, ticks)
    if not len(packets) or starts.min() < 0 or not np.diff(ticks[packets]).all():
        return None
    orientation = orientation_of(_matrix(tracks[0], b"tkhd", 40) @ _matrix(boxes, b"mvhd", 36))
    times = ticks[packets] * float(tick.numerator) / tick.denominator
    height, width = orientation.size(*stored_size)
    places = positions, sizes, ticks
    return VideoIndex(times, packets, keyframes, starts, *places, height, width, orientation, codec)


def _composition_offsets(tables: memoryview, positions: Array) -> Array | None:
    """How much later than it is decoded each of these packets is shown."""
    (descriptions,) = struct.unpack_from(">I", _need(tables, b"stsd"), 4)
    if descriptions != 1 or _find(tables, b"stsz") is None:
        return None
    if _find(tables, b"ctts") is None:
        return np.zeros_like(positions)
    counts, offsets = _table(_need(tables, b"ctts"), ">i4", 2).T
    places = _sample_positions(tables)  # an edit list drops samples, and may repeat them
    order = np.argsort(places, kind="stable")
    samples = order[np.searchsorted(places, positions, sorter=order).clip(max=len(order) - 1)]
    if (places[samples] != positions).any() or counts.min() < 0 or counts.sum() < len(places):
        return None
    # FFmpeg has moved the decode times back by the most negative offset.
    shift = max(0, -offsets[: max(1, len(offsets) - 2)].min())
    found: Array = offsets[np.searchsorted(counts.cumsum(), samples, "right")] + shift
    return found


def _sample_positions(tables: memoryview) -> Array:
    stated = _need(tables, b"stsz")
    size, count = struct.unpack_from(">II", stated, 4)
    sizes = np.full(count, size) if size else _table(stated[4:], ">u4")[:, 0]
    narrow = _find(tables, b"stco")
    chunks = (_table(narrow, ">u4") if narrow else _table(_need(tables, b"co64"), ">u8"))[:, 0]
    firsts, lengths, _ = _table(_need(tables, b"stsc"), ">u4", 3).T
    per_chunk = lengths[np.searchsorted(firsts, np.arange(len(chunks)) + 1, "right") - 1]
    ends = per_chunk.cumsum()
    chunk = np.searchsorted(ends, np.arange(count), "right")
    before = sizes.cumsum() - sizes
    positions: Array = chunks[chunk] + before - before[(ends - per_chunk)[chunk]]
    return positions


def _table(box: memoryview, dtype: str, columns: int = 1) -> Array:
    (rows,) = struct.unpack_from(">I", box, 4)
    return np.frombuffer(box, dtype, rows * columns, 8).astype(np.int64).reshape(rows, columns)


def _matrix(parent: memoryview, kind: bytes, place: int) -> Array:
    box = _need(parent, kind)
    place += 12 if box[0] else 0  # version 1 has longer times
    return np.frombuffer(box, ">i4", 9, place).reshape(3, 3)[:2, :2].astype(float)


def _track_id(track: memoryview) -> Any:
    box = _need(track, b"tkhd")
    return struct.unpack_from(">i", box, 20 if box[0] else 12)[0]


def _is_video(track: memoryview) -> bool:
    handler = _find(track, b"mdia", b"hdlr")
    return handler is not None and bytes(handler[8:12]) == b"vide"


def _is_encrypted(track: memoryview) -> bool:
    descriptions = _find(track, b"mdia", b"minf", b"stbl", b"stsd")
    return descriptions is not None and bytes(descriptions[12:16]) in (b"encv", b"drmi")


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        kind, header, size = box_at(data, len(data))
        if size < header:
            return
        yield kind, data[header:size]
        data = data[size:]


def _find(data: memoryview, *path: bytes) -> memoryview | None:
    if not path:
        return data
    return next((_find(body, *path[1:]) for kind, body in _boxes(data) if kind == path[0]), None)


def _need(data: memoryview, *path: bytes) -> memoryview:
    if (found := _find(data, *path)) is None:
        raise damaged(f"its header has no {path[-1].decode()}")
    return found
