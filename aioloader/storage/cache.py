"""`DiskCache`."""

import logging
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from aioloader import arguments
from aioloader.runtime.threads import ThreadPool
from aioloader.storage import locations
from aioloader.storage.cache_files import COUNTS, CacheFiles
from aioloader.storage.interface import Content
from aioloader.storage.local import translated

logger = logging.getLogger("aioloader")

_TALLY_EVERY = 1024
_REST_SECONDS = 60.0

_readers = ThreadPool("aioloader-cache", max_threads=4)
_writer = ThreadPool("aioloader-cache", max_threads=1)


def default_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("AIOLOADER_CACHE") or platformdirs.user_cache_dir("aioloader"))


@dataclass(frozen=True, slots=True)
class CacheStats:
    bytes: int
    entries: int
    hits: int
    misses: int
    evictions: int

    @property
    def hit_rate(self) -> float:
        return self.hits / (self.hits + self.misses) if self.hits else 0.0


class DiskCache:
    """Keeps remote bytes in `folder`, and drops the least recently used beyond `max_bytes`.

    Any number of datasets and processes may share a folder. Before an entry is used, the server is
    asked whether it is still current, unless `validate` is False.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        max_bytes: int | str = "10GiB",
        *,
        validate: bool = True,
    ) -> None:
        place = locations.normalise(default_folder() if folder is None else folder)
        if locations.is_remote(place):
            raise ValueError(f"a cache needs a local folder, not {locations.shown(place)}")
        self.folder = Path(place)
        self.max_bytes = arguments.byte_size("max_bytes", max_bytes)
        self.validate = arguments.flag("validate", validate)
        self._files = CacheFiles(self.folder, self.max_bytes)
        self._counts: Counter[str] = Counter()
        self._untallied: Counter[str] = Counter()
        self._warnings: set[str] = set()
        self._resting_until = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "max_bytes": self.max_bytes, "validate": self.validate}

    def __setstate__(self, state: dict[str, Any]) -> None:
        DiskCache.__init__(self, **state)

    def __repr__(self) -> str:
        return f"DiskCache({str(self.folder)!r}, {self.max_bytes})"

    def stats(self) -> CacheStats:
        """`bytes` and `entries` are the folder's. The other counts are this object's own."""
        totals = self._totals()
        mine = (self._counts[name] for name in ("hits", "misses", "evictions"))
        return CacheStats(totals.bytes, totals.entries, *mine)

    def clear(self) -> None:
        """Remove every entry. Other files in the folder stay."""
        with translated("clear the cache in", self.folder):
            self._files.clear()

    def _totals(self) -> CacheStats:
        """Over all the processes that have used the folder since it was last cleared."""
        with translated("read the cache in", self.folder):
            totals = self._files.totals()
        return CacheStats(*(totals[name] for name in COUNTS))

    async def _open(self) -> None:
        """A folder that is full, busy or read-only can still be read."""
        with translated("keep a cache in", self.folder):
            await _writer.run(lambda: self.folder.mkdir(parents=True, exist_ok=True))
        await self._write(self._files.tally, Counter())

    async def _get(self, key: str) -> Content | None:
        return await _readers.run(self._files.get, key)

    async def _put(self, key: str, content: Content) -> None:
        evictions = await self._write(self._files.put, key, content)
        self._counts["evictions"] += evictions or 0

    async def _count(self, outcome: str) -> None:
        self._counts[outcome] += 1
        self._untallied[outcome] += 1
        if self._untallied.total() >= _TALLY_EVERY:
            await self._tally()

    async def _tally(self) -> None:
        if self._untallied:
            counts, self._untallied = self._untallied, Counter()
            await self._write(self._files.tally, counts)

    async def _write(self, write: Any, *given: Any) -> Any:
        """The bytes have arrived, so a full disk is no reason to fail their sample."""

        def attempt() -> Any:
            if monotonic() < self._resting_until:  # or each write would wait for a stuck lock
                return None
            try:
                return write(*given)
            except OSError as error:
                self._resting_until = monotonic() + _REST_SECONDS
                self._warn_once("write", f"Can't write to the cache in {self.folder}: {error}.")
                return None

        return await _writer.run(attempt)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings.add(topic)
            logger.warning("%s Reading goes on without it.", message)
