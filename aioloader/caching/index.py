"""One recipe's index as a process has read it, and the maps of the segments that it points into.

Writers add an entry's record only after all its bytes, and never change bytes that a record points
to. A segment goes by being unlinked, which leaves its maps whole. So readers need no lock.
"""

import contextlib
import io
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from aioloader.caching.entries import ALIGNMENT, checksum
from aioloader.caching.folder import INDEX, try_lock
from aioloader.storage.local import read_at

RECORD = struct.Struct("<16s6Q")

_MOST_MAPS = 4  # of one growing segment. Each holds a descriptor for as long as a sample uses it


class Record(NamedTuple):
    key: bytes
    segment: int
    start: int
    size: int
    checksum: int
    file: int
    version: int


def segment_path(recipe: Path, segment: int) -> Path:
    return recipe / f"{segment:016x}.data"


class Index:
    """For one thread at a time, except that any may `read`."""

    def __init__(self, recipe: Path) -> None:
        self._recipe, self._path = recipe, str(recipe / INDEX)
        self._descriptor: int | None = None
        self._maps: dict[int, memoryview] = {}
        self._earlier_maps: dict[int, weakref.WeakSet[mmap.mmap]] = {}
        self._forget()

    def __del__(self) -> None:
        self._close()

    def _close(self, close: Callable[[int], None] = os.close) -> None:  # `os` goes first at exit
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            close(descriptor)

    def _forget(self) -> None:
        self._close()
        self._maps = {}
        self.records: dict[bytes, bytes] = {}
        self.files: set[int] = set()
        self._checked: set[bytes] = set()
        self.end = self.bytes = 0
        self.last_segment: int | None = None

    def refresh(self) -> None:
        """Take in what other processes have added or removed."""
        try:
            status = os.stat(self._path)
            if self._descriptor is None or not os.path.samestat(status, os.fstat(self._descriptor)):
                self._forget()
                self._descriptor = os.open(self._path, os.O_RDONLY)
                status = os.fstat(self._descriptor)
                with contextlib.suppress(OSError):  # the folder may be read-only
                    try_lock(self._descriptor, shared=True)  # says that the recipe is in use
                    os.utime(self._path)
        except (FileNotFoundError, NotADirectoryError):
            self._forget()
            return
        if status.st_size < self.end:
            self._forget()
            self.refresh()
        elif status.st_size - self.end >= RECORD.size:
            self.take_in(read_at(self._descriptor, self.end, status.st_size))

    def take_in(self, data: bytes) -> None:
        """A record that a kill cut short is left for the next writer to overwrite."""
        for start in range(0, len(data) - RECORD.size + 1, RECORD.size):
            record = data[start : start + RECORD.size]
            key, self.last_segment, _, size, _, file, _ = RECORD.unpack(record)
            self.discard(key)
            self.records[key] = record
            self.files.add(file)
            self.end, self.bytes = self.end + RECORD.size, self.bytes + size + RECORD.size

    def discard(self, key: bytes) -> None:
        if (record := self.records.pop(key, None)) is not None:
            self.bytes -= RECORD.unpack(record)[3] + RECORD.size

    def __iter__(self) -> Iterator[Record]:
        return map(Record._make, map(RECORD.unpack, self.records.values()))

    def read(self, record: bytes) -> memoryview | None:
        """The entry, or None if it is gone or damaged. Each is checked at its first use."""
        key, segment, start, size, expected, _, _ = RECORD.unpack(record)
        mapped = self._maps.get(segment)
        if mapped is not None and start + size <= len(mapped):
            entry = mapped[start : start + size]
        else:
            try:
                entry = self._map(segment, start, start + size)
            except (OSError, ValueError):
                return None
        if record not in self._checked:
            if size % ALIGNMENT or entry[:16] != key or checksum(entry) != expected:
                return None
            self._checked.add(record)
        return entry

    def _map(self, segment: int, start: int, stop: int) -> memoryview:
        with io.FileIO(segment_path(self._recipe, segment)) as file:
            if stop > os.fstat(file.fileno()).st_size:
                raise ValueError("the segment is cut short")
            earlier = self._earlier_maps.setdefault(segment, weakref.WeakSet())
            if len(earlier) >= _MOST_MAPS:
                return memoryview(read_at(file.fileno(), start, stop))
            earlier.add(made := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self._maps[segment] = mapped = memoryview(made)
        return mapped[start:stop]
