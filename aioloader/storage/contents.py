"""A file's contents in sequence: decompressed, and with text in UTF-8."""

import codecs
import importlib
import io
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from aioloader.errors import AioloaderError, FormatError
from aioloader.runtime import blocking

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"

_PIECE_BYTES = 256 * 1024


class Compression(NamedTuple):
    name: str
    magic: re.Pattern[bytes]
    module: str


_COMPRESSIONS = (
    Compression("gzip", re.compile(rb"\x1f\x8b\x08"), "gzip"),
    # A frame, or a skippable one.
    Compression("zstd", re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), ZSTD_MODULE),
    Compression("bzip2", re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), "bz2"),
    Compression("xz", re.compile(rb"\xfd7zXZ\x00"), "lzma"),
)
SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$", re.IGNORECASE)


def compression_of(head: bytes) -> Compression | None:
    """By content, since names often lie."""
    return next((kind for kind in _COMPRESSIONS if kind.magic.match(head)), None)


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.position += size
        return size


def decompressed(chunks: Iterable[bytes], compression: Compression, name: str) -> Iterator[bytes]:
    """Every member or frame, in pieces of a bounded size however well they were compressed."""
    stored = _ChunkFile(chunks)
    try:
        with importlib.import_module(compression.module).open(io.BufferedReader(stored)) as file:
            while piece := file.read1(_PIECE_BYTES):
                blocking.checkpoint()
                yield piece
    except (AioloaderError, ImportError, MemoryError):
        raise
    except EOFError:
        raise FormatError(
            f"{name} is truncated: its {compression.name} data is cut short at byte "
            f"{stored.position}"
        ) from None
    except Exception as error:  # each module has errors of its own
        raise FormatError(
            f"{name} is damaged before byte {stored.position} of its {compression.name} data: "
            f"{error}"
        ) from None


def is_utf8(encoding: str) -> bool:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except LookupError as error:
        raise ValueError(f"encoding must name a text encoding: {error}") from None


def as_utf8(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(chunks, encoding):
            line += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        raise FormatError(
            f"{name} is cut short or is not {encoding}, from line {line} on: {error}. "
            "Pass its encoding="
        ) from None


def skipping(chunks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        if count < len(chunk):
            yield chunk[count:]
        count = max(0, count - len(chunk))


def first_bytes(chunks: Iterable[bytes], count: int) -> bytes:
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk[: count - size])
        if (size := size + len(chunk)) >= count:
            break
    return b"".join(pieces)
