"""Some ranges of one version of a remote file, fetched ahead for code that will block on them."""

import asyncio
import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.tasks import all_or_none
from aioloader.storage.files import REQUEST_BYTES, REQUESTS_AT_ONCE, File, FileObject, Range
from aioloader.storage.interface import Info
from aioloader.storage.router import Storage
from aioloader.storage.transport import ChangedError, Request

_GAP_BYTES = 64 * 1024  # cheaper to fetch than to leave out
_CACHED_BYTES = 1024 * 1024


class Fetched(NamedTuple):
    data: bytes
    """The ranges, end to end."""
    ranges: list[Range]


async def fetch_range(storage: Storage, location: str, info: Info, start: int, stop: int) -> bytes:
    """It raises unless the file is still as `info` says."""
    if stop <= start:
        return b""
    data, now = await storage.remote.fetch(Request(location, start, stop, info.version))
    if now.size != info.size or len(data) != stop - start:  # without versions, only this shows it
        raise ChangedError.at(location)
    return data


async def fetch_ranges(
    storage: Storage, location: str, info: Info, wanted: Sequence[Range]
) -> Fetched:
    """At least the sorted ranges in `wanted`, in few requests.

    A disk cache's entries are whole ranges, so with one, only fixed blocks are asked for.
    """
    assert info.size is not None
    unit, most = (1, REQUEST_BYTES) if storage.cache is None else (_CACHED_BYTES, _CACHED_BYTES)
    ranges = _joined([(a - a % unit, min(info.size, b + -b % unit)) for a, b in wanted])
    requests = [(n, min(b, n + most)) for a, b in ranges for n in range(a, b, most)]
    if len(requests) == 1:  # a task of its own could not step aside while it queues
        return Fetched(await fetch_range(storage, location, info, *requests[0]), ranges)
    slots = asyncio.Semaphore(REQUESTS_AT_ONCE)

    async def read(start: int, stop: int) -> bytes:
        async with slots:
            return await fetch_range(storage, location, info, start, stop)

    await all_or_none(tasks := [asyncio.create_task(read(*request)) for request in requests])
    return Fetched(b"".join(task.result() for task in tasks), ranges)


def _joined(ranges: Sequence[Range]) -> list[Range]:
    joined: list[Range] = []
    for start, stop in ranges:
        if joined and start <= joined[-1][1] + _GAP_BYTES:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


class FetchedRanges(FileObject):
    """The whole file. Only a read outside what was fetched waits for the network."""

    def __init__(self, file: File, data: bytes, ranges: list[Range]) -> None:
        super().__init__(file)
        self._data, self._ranges = memoryview(data), ranges
        self._offsets = [0, *itertools.accumulate(stop - start for start, stop in ranges)]

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        position = self._position
        number = bisect.bisect_right(self._ranges, position, key=lambda span: span[0]) - 1
        start, stop = self._ranges[number]
        if start <= position < stop:
            first = self._offsets[number] + position - start
            data: Any = self._data[first : first + min(len(buffer), stop - position)]
        else:
            count_fallback("reading by range")
            data = self._file.read(position, position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
