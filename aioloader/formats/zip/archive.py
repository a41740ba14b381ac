"""The members of one zip: where each lies, and how its bytes become its content."""

import bisect
import re
import struct
from array import array
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng as zlib  # it inflates a photo in under half of zlib's time

from aioloader.errors import FormatError, SourceNotFoundError
from aioloader.formats.zip.directory import Directory
from aioloader.storage import locations
from aioloader.storage.files import File, Range
from aioloader.storage.interface import visible
from aioloader.storage.paths import PathList

_HEADER = struct.Struct("<4s22xHH")
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _LINK = -1, -2  # in place of a method
_UNREAD = {_ENCRYPTED: "is encrypted", _LINK: "is a symbolic link"} | {
    method: f"is compressed with {name}, and only deflate is read"
    for method, name in {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz"}.items()
}
_UNTIDY = re.compile(r"/[./]|\\|__MACOSX")
_MOST_BYTES = 2 * 1024**3
_MOST_GROWTH, _ANY_GROWTH_BYTES = 100, 16 * 1024**2


class Member(NamedTuple):
    archive: "Archive"
    path: str
    offset: int
    packed_size: int
    size: int
    crc: int
    method: int
    name_crc: int
    end: int
    """Where the next one starts."""

    @property
    def range(self) -> Range:
        """It takes in the local header, whose length only that header tells."""
        return self.offset, min(self.end, self.offset + _LONGEST_HEADER + self.packed_size)

    def check(self) -> None:
        """For faults that need no reading."""
        if self.method not in (_STORED, _DEFLATED):
            fault = _UNREAD.get(self.method, f"is compressed by the unknown method {self.method}")
            raise self._error(f"{fault}. Unpack the zip, and load its folder")
        most = min(_MOST_BYTES, max(_ANY_GROWTH_BYTES, _MOST_GROWTH * self.packed_size))
        if self.method == _DEFLATED and self.size > most:
            raise self._error(
                f"unpacks from {self.packed_size:,} bytes to {self.size:,}, and the limit for it "
                f"is {most:,}. If you trust the zip, unpack it and load its folder"
            )
        if self.offset + _HEADER.size + self.packed_size > self.end:
            raise self._error("is damaged: it overlaps another member")

    def unpack(self, stored: bytes) -> bytes:
        """Its content, from the bytes of its `range`."""
        magic, named, extra = _HEADER.unpack_from(stored)
        name = stored[_HEADER.size : _HEADER.size + named]
        if magic != b"PK\3\4" or zlib.crc32(name) != self.name_crc:
            raise self._error("is damaged: its header differs from the zip's directory")
        start = _HEADER.size + named + extra
        packed = memoryview(stored)[start : start + self.packed_size]
        if self.method == _STORED:
            data = bytes(packed)
        else:
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.size + 1)
            except zlib.error as error:  # type: ignore[misc]
                raise self._error(f"is damaged: {error}") from None
        if len(data) != self.size:
            raise self._error(f"is damaged: it doesn't unpack to its stated {self.size:,} bytes")
        if zlib.crc32(data) != self.crc:
            raise self._error("is damaged: its CRC doesn't match")
        return data

    def read(self) -> bytes:
        """It blocks."""
        self.check()
        return self.unpack(self.archive.file.read(*self.range))

    def _error(self, fault: str) -> FormatError:
        return FormatError(f"{self.archive.file.name}: {self.path} {fault}")


class Archive:
    """Making one reads the directory, and blocks. It keeps 64 bytes and a path for each member."""

    def __init__(self, file: File) -> None:
        self.file, self._paths = file, PathList()
        directory, rows = Directory(file), array("q")
        numbers: dict[str, int] = {}
        for number, entry in enumerate(directory.entries()):
            method = _ENCRYPTED if entry.encrypted else _LINK if entry.link else entry.method
            rows.extend((entry.offset, entry.packed_size, entry.size, entry.crc, method))
            rows.extend((zlib.crc32(entry.stored_name), 0))
            for path in self._listed(entry.name):
                twin = numbers.setdefault(path, number)
                if not path.endswith("/") and rows[7 * twin + 3] != entry.crc:
                    raise FormatError(
                        f"{file.name} holds two different files called {path}. Unpack it, and "
                        "keep the one that you want"
                    )
        table = np.frombuffer(rows, np.int64).reshape(-1, 7)
        order = table[:, 0].argsort(kind="stable")
        table[order, -1] = np.append(table[order, 0], directory.start)[1:]
        for path in (paths := sorted(numbers)):
            self._paths.append(path)
        self._table = table[[numbers[path] for path in paths]]

    def _listed(self, name: str) -> list[str]:
        """What a listing would show of it once unpacked. Some programs write backslashes."""
        if name and not _UNTIDY.search(f"/{name}"):
            return [name]
        *folders, last = steps = name.replace("\\", "/").split("/")
        if ".." in steps:
            raise FormatError(f"{self.file.name} holds {name!r}, which would unpack outside it")
        path = "/".join([*(step for step in folders if step not in ("", ".")), last])
        return visible([path], None, folders=True)

    def paths(self) -> list[str]:
        """Of what isn't hidden. Those that end in a slash are folders."""
        return [self._paths[place] for place in range(len(self._paths))]

    def member(self, path: str) -> Member:
        place = bisect.bisect_left(self._paths, path)
        if place == len(self._paths) or self._paths[place] != path:
            name = locations.shown(self.file.location)
            raise SourceNotFoundError(f"can't read {path}: {name} has no such member")
        return Member(self, path, *self._table[place].tolist())
