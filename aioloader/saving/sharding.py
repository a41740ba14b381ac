"""Naming shards, and cutting records into them."""

import contextlib
import os
import re
import threading

from aioloader.errors import SourceNotFoundError, UnsavableError
from aioloader.saving.writers import Record, Writer
from aioloader.storage import locations, staging
from aioloader.storage.local import translated
from aioloader.storage.patterns import list_all
from aioloader.storage.router import Storage
from aioloader.storage.staging import StagedFile

_NUMBER = re.compile(r"\{0?(:(0[1-9][0-9]?)?d?)?\}")
_PATTERN = re.compile(
    rf"(?P<start>[^{{}}]*?)((?P<number>{_NUMBER.pattern})[^{{}}]*)?\.(?P<ending>(?i:tar|parquet))"
)


class ShardNames:
    """The files that a pattern such as "out/shard-{:05d}.tar" names."""

    def __init__(self, pattern: str | os.PathLike[str]) -> None:
        location = locations.normalise(pattern)
        staging.check_writable(location)
        self.folder, self._name = locations.folder_of(location), os.path.basename(location)
        parts = _PATTERN.fullmatch(self._name)
        if parts is None or self._name.startswith(".") or _NUMBER.search(self.folder):
            raise ValueError(
                "shards need a name such as shard-{:05d}.tar or shard-{:05d}.parquet, with any "
                f"number in the file's own name, not {locations.shown(location)}"
            )
        self.numbered, self.ending = bool(parts["number"]), parts["ending"].lower()
        digits = "([0-9]+)" if self.numbered else "()"
        rest = self._name[parts.end("number" if self.numbered else "start") :]
        self._known = re.compile(re.escape(parts["start"]) + digits + re.escape(rest))

    def at(self, number: int) -> str:
        return locations.join(self.folder, self._name.format(number))

    async def existing(self, storage: Storage) -> list[str]:
        with contextlib.suppress(SourceNotFoundError):
            found = await list_all(storage, self.folder, 1)
            return [
                locations.join(self.folder, name)
                for name in sorted(found)
                if (known := self._known.fullmatch(name))
                and name == self._name.format(int(known[1] or 0))
            ]
        return []


class Sharder:
    """Cuts records into shards. Its calls block, and one may outlive a cancelled `save`."""

    def __init__(
        self, names: ShardNames, writer: Writer, most_samples: float, most_bytes: float
    ) -> None:
        self._names, self._writer = names, writer
        self._most_samples, self._most_bytes = most_samples, most_bytes
        self._samples = self._bytes = self._written = 0
        self._lock = threading.Lock()
        self._closed = False
        self.shards: list[StagedFile] = []

    @property
    def whole(self) -> int:
        return len(self.shards) - bool(self._samples)

    def add(self, records: list[Record | TypeError], last: bool = False) -> None:
        with self._lock, translated("write", locations.shown(self._names.at(self.whole))):
            if self._closed:
                return
            for record in records:
                if isinstance(record, TypeError):
                    raise UnsavableError(f"can't save sample {self._written}: {record}")
                if self._bytes + record.size > self._most_bytes:
                    self._end_shard()
                if not self._samples:
                    self.shards.append(shard := StagedFile(self._names.at(len(self.shards))))
                    shard.path.parent.mkdir(parents=True, exist_ok=True)
                    self._writer.begin(shard.path)
                self._writer.add(record, self._written)
                self._samples, self._bytes = self._samples + 1, self._bytes + record.size
                self._written += 1
                if self._samples >= self._most_samples:
                    self._end_shard()
            if last:
                self._end_shard()

    def _end_shard(self) -> None:
        if self._samples:
            self._writer.finish()
        self._samples = self._bytes = 0

    def discard(self) -> None:
        with self._lock:
            self._closed = True
            with contextlib.suppress(OSError):  # a full disk, which `add` has reported
                self._writer.close()
            for shard in self.shards:
                with contextlib.suppress(OSError):
                    shard.discard()
