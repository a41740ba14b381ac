"""A PNG's chunks, checked and cut down to those that bear on its pixels."""

import struct
import zlib

from aioloader.codecs.checksums import crc32
from aioloader.errors import FormatError

START = b"\x89PNG\r\n\x1a\n"

_HEAD = struct.Struct(">I4s")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTING_TEXTS = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
_MOST_TEXT_BYTES = 16 * 1024 * 1024


def checked(data: bytes) -> bytes:
    """The file without its colour profile and its notes, of which Pillow refuses more than 1 MiB.

    Pillow checks no CRC of the pixels, and stops before zlib's own check once it has every row.
    """
    view, offset, kept_from = memoryview(data), len(START), 0
    parts: list[bytes | memoryview] = []
    wanted = set(_ORIENTING_TEXTS)
    while offset + _HEAD.size <= len(data):
        size, kind = _HEAD.unpack_from(data, offset)
        end = offset + 12 + size
        if kind == b"IEND" or end > len(data):  # Pillow tells whether pixels are missing
            break
        if kind == b"IDAT":
            if crc32(view[offset + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
                raise FormatError(f"the PNG is damaged: the chunk at byte {offset:,} fails its CRC")
        elif kind == b"iCCP" or kind in _TEXTS:
            parts.append(view[kept_from:offset])
            kept_from = end
            keyword, _, rest = data[offset + 8 : end - 4].partition(b"\0")
            if kind in _TEXTS and keyword in wanted:
                wanted.remove(keyword)
                parts.append(_plain_text(kind, keyword, rest))
        offset = end
    return b"".join([*parts, view[kept_from:]]) if parts else data


def _plain_text(kind: bytes, keyword: bytes, rest: bytes) -> bytes:
    """A text that may hold the orientation, as a chunk that isn't compressed."""
    if kind == b"iTXt":
        compressed, text = rest[:1] != b"\0", rest[2:].split(b"\0", 2)[-1]
    else:
        compressed, text = kind == b"zTXt", rest[kind == b"zTXt" :]
    try:
        text = zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if compressed else text
    except zlib.error:
        return b""
    start = b"iTXt%s\0\0\0\0\0" if kind == b"iTXt" else b"tEXt%s\0"
    chunk = start % keyword + text[:_MOST_TEXT_BYTES]
    return (len(chunk) - 4).to_bytes(4) + chunk + crc32(chunk).to_bytes(4)
