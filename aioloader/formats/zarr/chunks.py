"""The stored bytes of chunks, from files of their own or from shards. All of it blocks."""

import asyncio
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import cachetools

from aioloader.errors import FormatError, SourceNotFoundError
from aioloader.formats.zarr.codecs import Decoder
from aioloader.runtime.tasks import all_or_none
from aioloader.sample import Array
from aioloader.storage import locations
from aioloader.storage.files import File, Files
from aioloader.storage.router import Storage

Coordinates = tuple[int, ...]

_REQUESTS_AT_ONCE = 16
_NO_CHUNK = 2**64 - 1
_ENTRY_BYTES = 1024


class Recent:
    """What several blocks need: the indexes of shards, and chunks that are longer than a block."""

    def __init__(self, most_bytes: int) -> None:
        self._kept = cachetools.LRUCache[Hashable, Any](most_bytes, _size)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._kept.maxsize,)

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key in self._kept:
                return self._kept[key]
        if _size(value := make()) <= self._kept.maxsize and value is not None:
            with self._lock:
                self._kept[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()


def _size(value: Any) -> int:
    return _ENTRY_BYTES + int(getattr(value, "nbytes", 0))


def _unless_missing(error: SourceNotFoundError, location: str) -> None:
    """Only a chunk that was never written stands for the fill value. A broken link, as git-annex
    leaves, and 410 Gone both say that there was one."""
    gone = error._reason[0] == "http_410"
    if gone or (not locations.is_remote(location) and os.path.lexists(location)):
        raise error


def read_chunks(files: Files, places: Sequence[str]) -> list[bytes | None]:
    """None for each that is missing."""

    def read(location: str) -> bytes | None:
        try:
            return files.read(location)
        except SourceNotFoundError as error:
            _unless_missing(error, location)
            return None

    async def fetch_all(storage: Storage) -> list[bytes | None]:
        slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

        async def fetch(location: str) -> bytes | None:
            try:
                async with slots:
                    return await storage.read(location)
            except SourceNotFoundError as error:
                _unless_missing(error, location)
                return None

        await all_or_none(tasks := [asyncio.create_task(fetch(place)) for place in places])
        return [task.result() for task in tasks]

    return files.call(fetch_all) if locations.is_remote(places[0]) else list(map(read, places))


class Shard(NamedTuple):
    file: File
    ranges: Array
    """An offset and a length for each chunk."""

    @classmethod
    def open(
        cls, files: Files, location: str, decode: Decoder, size: int, at_start: bool
    ) -> "Shard | None":
        """`decode`, `size` and `at_start` are of its index. None if it is missing."""
        try:
            file = files.open(location, size * at_start)
        except SourceNotFoundError as error:
            _unless_missing(error, location)
            return None
        file.refuse_pointer()
        start = 0 if at_start else max(0, file.size - size)
        stored, file.head = file.read(start, start + size), b""
        try:
            return cls(file, decode(stored))
        except Exception as error:
            raise FormatError(
                f"{file.name} is truncated, or its index is damaged: {error}"
            ) from None

    @property
    def nbytes(self) -> int:
        return self.ranges.nbytes

    def read(self, chunks: Sequence[Coordinates]) -> list[memoryview | None]:
        """Chunks that follow one another come with one read."""
        wanted = [tuple(self.ranges[chunk].tolist()) for chunk in chunks]
        runs: list[tuple[int, int]] = []
        run_of = {}
        for start, size in sorted(set(wanted) - {(_NO_CHUNK, _NO_CHUNK)}):
            if start + size > self.file.size:
                raise FormatError(f"{self.file.name} is truncated: its index points past its end")
            if runs and start <= runs[-1][1]:
                runs[-1] = runs[-1][0], max(runs[-1][1], start + size)
            else:
                runs.append((start, start + size))
            run_of[start, size] = len(runs) - 1
        pieces = [memoryview(piece) for piece in self.file.read_many(runs)]
        return [
            None
            if (run := run_of.get((at, size))) is None
            else pieces[run][at - runs[run][0] :][:size]
            for at, size in wanted
        ]
