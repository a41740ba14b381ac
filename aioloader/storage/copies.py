"""Temporary copies of files whose server ignores Range, so that each is downloaded once."""

import tempfile
import weakref
from collections import OrderedDict

from aioloader.runtime.threads import shared_pool
from aioloader.storage.interface import Info
from aioloader.storage.local import read_at

_MOST_FILES, _MOST_BYTES = 64, 8 * 1024**3


class Copy:
    """Its file has no name, and is closed when the last reader lets go."""

    def __init__(self, info: Info) -> None:
        self.info = info._replace(size=0)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    async def append(self, data: bytes) -> None:
        await shared_pool.run(self._write, data)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.info = self.info._replace(size=self._file.tell())

    async def read(self, start: int, stop: int | None) -> bytes:
        return await shared_pool.run(self._read, start, stop)

    def _read(self, start: int, stop: int | None) -> bytes:
        size = self.info.size or 0
        end = size if stop is None else min(stop, size)
        return read_at(self._file.fileno(), start, end) if start < end else b""


class Copies:
    def __init__(self) -> None:
        self._copies: OrderedDict[str, Copy] = OrderedDict()

    def get(self, location: str) -> Copy | None:
        if location in self._copies:
            self._copies.move_to_end(location)
        return self._copies.get(location)

    def discard(self, location: str) -> None:
        self._copies.pop(location, None)

    def add(self, location: str, copy: Copy) -> None:
        copies = self._copies
        while len(copies) >= _MOST_FILES or (
            sum(kept.info.size or 0 for kept in copies.values()) > _MOST_BYTES
        ):
            copies.popitem(last=False)
        copies[location] = copy
