"""Checks of Matroska and AVI files, whose demuxers pass over lost parts without an error."""

import zlib
from collections import Counter
from typing import IO

from aioloader.codecs.video.container import damaged, read_at, truncated

_SEGMENT, _CLUSTER, _BLOCK_GROUP = 0x18538067, 0x1F43B675, 0xA0
_BLOCKS = (0xA1, 0xA3)
# What else a cluster or a group of blocks holds, and padding and checksums, which go anywhere.
_SMALL_PARTS = frozenset(
    {0xE7, 0xA7, 0xAB, 0xAF, 0x5854, 0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E}
    | {0xC8, 0xEC, 0xBF}
)
_SECTIONS = frozenset(
    {0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
)
_CHECKSUM, _CHUNK_BYTES = b"\xbf\x84", 2**20
_UNKNOWN_RIFF_SIZE = 2**32 - 1


def check_avi(file: IO[bytes]) -> None:
    end, position = file.seek(0, 2), 0
    while (header := read_at(file, position, 8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        position += 8 + size
        if position > end and size != _UNKNOWN_RIFF_SIZE:
            raise truncated()


def check_matroska(file: IO[bytes], first_packet: int, packets: int) -> None:
    """The track whose first block is at `first_packet` must have no more blocks than `packets`."""
    end, position, track = file.seek(0, 2), 0, b""
    blocks: Counter[bytes] = Counter()
    while position < end:
        data = read_at(file, position, 13)
        name_length = 9 - data[0].bit_length()
        name = int.from_bytes(data[:name_length])
        is_parent = name in (_SEGMENT, _CLUSTER, _BLOCK_GROUP)
        if len(data) <= name_length:
            raise truncated()
        size_length = 9 - data[name_length].bit_length()
        known = is_parent or name in _BLOCKS or name in _SMALL_PARTS or name in _SECTIONS
        if not known or size_length > 8:
            raise damaged(f"its structure breaks off at byte {position:,}")
        start, unknown = name_length + size_length, (1 << 7 * size_length) - 1
        size = int.from_bytes(data[name_length:start]) & unknown
        position += start
        if is_parent and size == unknown:  # as a browser records it
            continue
        if position + size > end:
            raise truncated()
        if name == _CLUSTER:
            _check_sum(file, position, size)
        elif name == _SEGMENT:
            end = position + size
        elif name in _BLOCKS:
            blocks[data[start : start + 1]] += 1
            track = data[start : start + 1] if position == first_packet else track
        position += 0 if is_parent else size
    if blocks[track] > packets:
        raise damaged(f"only {packets:,} of its {blocks[track]:,} frames can be found")


def _check_sum(file: IO[bytes], position: int, size: int) -> None:
    """A cluster may begin with the CRC of its other bytes."""
    if size < 6 or not (start := read_at(file, position, 6)).startswith(_CHECKSUM):
        return
    crc = 0
    for done in range(6, size, _CHUNK_BYTES):
        crc = zlib.crc32(read_at(file, position + done, min(_CHUNK_BYTES, size - done)), crc)
    if crc != int.from_bytes(start[2:], "little"):
        raise damaged(f"the checksum at byte {position:,} doesn't match")
