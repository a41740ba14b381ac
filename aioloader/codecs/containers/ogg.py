"""Ogg. libsndfile passes over a damaged page in silence, and reads only a chain's first link."""

import struct
from typing import NamedTuple

from aioloader.codecs.checksums import ogg_crc
from aioloader.codecs.containers import flac
from aioloader.codecs.containers.clip import Clip, damaged, truncated, unsupported

START = b"OggS"

_HEAD = struct.Struct("<5xBqII4sB")
_FIRST, _LAST = 2, 4
_VORBIS, _OPUS, _FLAC = b"\x01vorbis", b"OpusHead", b"\x7fFLAC"
_OTHERS = {b"Speex": "Speex", b"\x80theora": "Theora", b"PCM ": "PCM", b"CELT": "CELT"}
_OPUS_RATE = 48_000


class _Page(NamedTuple):
    whole: memoryview
    body: memoryview
    flags: int
    position: int
    stream: int
    number: int


def read(data: bytes, start: int) -> tuple[list[Clip], int]:
    """The first sound among the streams that start here, and where they have all ended."""
    streams: dict[int, list[_Page]] = {}
    offset, unfinished = start, 0
    while unfinished or not streams:
        page = _page_at(data, offset)
        pages = streams.setdefault(page.stream, [])
        if page.number != pages[-1].number + 1 if pages else not page.flags & _FIRST:
            raise damaged(f"the Ogg page at byte {offset:,} doesn't follow from the one before")
        unfinished += (not pages) - bool(page.flags & _LAST)
        pages.append(page)
        offset += len(page.whole)
    # Some writers add an empty page after the last.
    while data.startswith(START, offset) and not (page := _page_at(data, offset)).body:
        offset += len(page.whole)
    return _first_sound(list(streams.values())), offset


def _page_at(data: bytes, offset: int) -> _Page:
    if offset + _HEAD.size > len(data):
        raise truncated("its Ogg stream has no last page")
    flags, position, stream, number, crc, count = _HEAD.unpack_from(data, offset)
    body = offset + _HEAD.size + count
    end = body + sum(data[body - count : body])
    if end > len(data) and data.startswith(START, offset):
        raise truncated("its Ogg stream has no last page")
    view = memoryview(data)
    if ogg_crc(b"".join([view[offset : offset + 22], bytes(4), view[offset + 26 : end]])) != crc:
        raise damaged(f"the Ogg page at byte {offset:,} fails its CRC")
    return _Page(view[offset:end], view[body:end], flags, position, stream, number)


def _first_sound(streams: list[list[_Page]]) -> list[Clip]:
    for pages in streams:
        head = bytes(pages[0].body)
        if head.startswith(_FLAC):  # its packets are a FLAC file's parts
            return flac.read(b"".join([head[9:], *(page.body for page in pages[1:])]), 0)[0]
        if head.startswith((_VORBIS, _OPUS)) and len(head) >= 16:
            if head.startswith(_OPUS):
                channels, rate = head[9], _OPUS_RATE
            else:
                channels, rate = struct.unpack_from("<BI", head, 11)
            frames = max(page.position for page in pages)
            return [Clip([page.whole for page in pages], rate, channels, frames, exact=False)]
    head = bytes(streams[0][0].body)
    codec = next((name for start, name in _OTHERS.items() if head.startswith(start)), head[:8])
    raise unsupported(f"Ogg with the codec {codec!r}")
