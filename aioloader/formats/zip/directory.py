"""The central directory of a zip, by PKWARE's APPNOTE.

`zipfile` keeps an object for each member, and doesn't notice when the directory has lost some.
"""

import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from aioloader.errors import FormatError
from aioloader.storage.files import File

_END = struct.Struct("<4sH4xHIIH")
_END64 = struct.Struct("<4s12xI12xQQQ")
_ENTRY = struct.Struct("<4sxB2xHH4xIIIHHH4xII")
_LOCATOR_BYTES = 20
_TAIL_BYTES = _END64.size + _LOCATOR_BYTES + _END.size + 0xFFFF
_IN_ZIP64 = 0xFFFFFFFF
_UTF8_FLAG, _UNIX = 0x800, 3


class Entry(NamedTuple):
    name: str
    stored_name: bytes
    offset: int
    """Of its local header."""
    packed_size: int
    size: int
    crc: int
    method: int
    encrypted: bool
    link: bool


class Directory:
    """Its calls block."""

    def __init__(self, file: File) -> None:
        self._file = file
        file.refuse_pointer()
        base = max(0, file.size - _TAIL_BYTES)
        tail = file.read(base, file.size)
        end = _find_end(tail)
        if end < 0:
            if file.read(0, 2) in (b"PK", b"P", b""):
                raise FormatError(f"{file.name} is truncated: it has no directory at its end")
            raise FormatError(f"{file.name} is not a zip, though it is named as one")
        _, disk, self._count, self._size, offset, _ = _END.unpack_from(tail, end)
        end64 = end - _LOCATOR_BYTES - _END64.size
        if end64 >= 0 and tail.startswith(b"PK\6\7", end - _LOCATOR_BYTES):
            magic, disk, self._count, self._size, offset = _END64.unpack_from(tail, end := end64)
            if magic != b"PK\6\6":
                raise self._damaged("its zip64 record is missing")
        if disk:
            raise FormatError(f"{file.name} is one part of a split zip. Join them with `zip -s 0`")
        self.start = base + end - self._size
        self._shift = self.start - offset  # a self-extracting zip has a program in front
        if self._shift < 0:
            raise self._damaged("its directory lies past its end")

    def entries(self) -> Iterator[Entry]:
        data, at, count = self._file.read(self.start, self.start + self._size), 0, 0
        while at < len(data):
            try:
                entry, at = self._entry(data, at)
            except (struct.error, ValueError):
                raise self._damaged(f"entry {count} of its directory can't be read") from None
            count += 1
            yield entry
        if (count - self._count) % 0x10000:  # some programs let the count wrap round
            raise self._damaged(f"its directory lists {count} members of {self._count}")

    def _entry(self, data: bytes, at: int) -> tuple[Entry, int]:
        magic, system, flags, method, crc, packed, size, named, extra, comment, mode, offset = (
            _ENTRY.unpack_from(data, at)
        )
        name, at = data[at + _ENTRY.size : at + _ENTRY.size + named], at + _ENTRY.size + named
        if _IN_ZIP64 in (narrow := (size, packed, offset)):
            field = _zip64_field(data[at : at + extra])
            wide = iter(struct.unpack_from(f"<{narrow.count(_IN_ZIP64)}Q", field))
            size, packed, offset = (next(wide) if n == _IN_ZIP64 else n for n in narrow)
        offset, at = offset + self._shift, at + extra + comment
        if magic != b"PK\1\2" or at > len(data) or offset + packed > self.start or size >> 63:
            raise ValueError
        link = system == _UNIX and stat.S_ISLNK(mode >> 16)
        text = name.decode() if flags & _UTF8_FLAG else _unmarked(name)
        return Entry(text, name, offset, packed, size, crc, method, bool(flags & 1), link), at

    def _damaged(self, fault: str) -> FormatError:
        return FormatError(f"{self._file.name} is damaged: {fault}")


def _find_end(tail: bytes) -> int:
    """The last end record that fits. A comment may hold the same four bytes."""
    end = len(tail)
    while (end := tail.rfind(b"PK\5\6", 0, end)) >= 0:
        rest = len(tail) - end - _END.size
        if rest >= 0 and _END.unpack_from(tail, end)[-1] <= rest:
            break
    return end


def _zip64_field(extra: bytes) -> bytes:
    at = 0
    while True:
        kind, size = struct.unpack_from("<HH", extra, at)
        at += 4 + size
        if kind == 1:
            return extra[at - size : at]


def _unmarked(name: bytes) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")
