"""Temporary copies of contents that can't be read by range, or not cheaply."""

import bisect
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence

from aioloader.storage import local
from aioloader.storage.files import Range

_ACTION = "keep a temporary copy in"
_EXTENT_BYTES = 1024 * 1024


class _Scratch:
    """It has no name, so not even a killed process leaves it behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.size, self.process = 0, os.getpid()
        weakref.finalize(self, self.file.close)


class Spool:
    """All of a dataset's copies share one descriptor. Any thread may use it."""

    def __init__(self, optional_bytes: int) -> None:
        self._scratch: _Scratch | None = None
        self._optional_bytes = optional_bytes
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Spool, (self._optional_bytes,)

    def reserve(self, size: int) -> bool:
        """Whether there is room for a copy that would only save time."""
        with self._lock:
            fits = size <= self._optional_bytes
            self._optional_bytes -= size * fits
            return fits

    def append(self, data: bytes) -> tuple[_Scratch, int]:
        with self._lock, local.translated(_ACTION, tempfile.gettempdir()):
            # A forked child must not write where its parent will.
            if self._scratch is None or self._scratch.process != os.getpid():
                self._scratch = _Scratch()
            scratch, start = self._scratch, self._scratch.size
            local.write_at(scratch.file.fileno(), start, data)
            scratch.size += len(data)
            return scratch, start


class Copy:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._edges = [0]
        self._extents: list[tuple[_Scratch, int]] = []

    def filled_from(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same chunks. The copy is whole once they have all been taken."""
        pending = bytearray()
        for chunk in chunks:
            pending += chunk
            if len(pending) >= _EXTENT_BYTES:
                self._add(pending)
            yield chunk
        self._add(pending)

    def _add(self, pending: bytearray) -> None:
        if pending:
            self._extents.append(self._spool.append(bytes(pending)))
            self._edges.append(self._edges[-1] + len(pending))
            pending.clear()

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        with local.translated("read a temporary copy in", tempfile.gettempdir()):
            return [b"".join(self._pieces(start, stop)) for start, stop in ranges]

    def _pieces(self, start: int, stop: int) -> Iterator[bytes]:
        while start < stop:
            extent = bisect.bisect_right(self._edges, start) - 1
            (scratch, base), end = self._extents[extent], min(stop, self._edges[extent + 1])
            shift = base - self._edges[extent]
            yield local.read_at(scratch.file.fileno(), start + shift, end + shift)
            start = end
