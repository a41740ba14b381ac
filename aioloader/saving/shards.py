"""`save`: any dataset or stream, as shards."""

import asyncio
import contextlib
import math
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from aioloader import arguments
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.streams.stream import Stream
from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.loader import DataLoader
from aioloader.runtime.threads import shared_pool
from aioloader.saving.writers import ParquetWriter, Record, TarWriter, Writer
from aioloader.storage import locations, staging
from aioloader.storage.local import translated
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.storage.staging import StagedFile
from aioloader.transforms.arranging import KeepEncoded

_BATCH = 32
_NUMBER = re.compile(r"\{0?(:(0[1-9][0-9]?)?d?)?\}")
_PATTERN = re.compile(
    rf"(?P<start>[^{{}}]*?)((?P<number>{_NUMBER.pattern})[^{{}}]*)?\.(?P<ending>(?i:tar|parquet))"
)
_LOADER_OPTIONS = frozenset(
    {"shuffle", "seed", "sampler", "on_error", "max_error_rate", "timeout", "progress"}
    | {"num_workers", "concurrency", "memory_limit", "executor", "rank", "world_size"}
)


class ShardsExistError(StorageError, FileExistsError):
    """A `StorageError` that `except FileExistsError` also catches."""


class _Names:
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
            found = [name async for page in storage.list(self.folder, 1) for name in page]
            return [
                locations.join(self.folder, name)
                for name in sorted(found)
                if (known := self._known.fullmatch(name))
                and name == self._name.format(int(known[1] or 0))
            ]
        return []


class _Sharder:
    """Cuts records into shards. Its calls block, and one may outlive a cancelled `save`."""

    def __init__(
        self, names: _Names, writer: Writer, most_samples: float, most_bytes: float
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

    def add(self, records: list[Record], last: bool = False) -> None:
        with self._lock, translated("write", locations.shown(self._names.at(self.whole))):
            if self._closed:
                return
            for record in records:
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

    def close(self) -> None:
        with self._lock:
            self._closed = True
            with contextlib.suppress(OSError):  # a full disk, which `add` has reported
                self._writer.close()
            for shard in self.shards:
                with contextlib.suppress(OSError):
                    shard.discard()


async def save(
    data: Any,
    pattern: str | os.PathLike[str],
    *,
    shard_size: int | None = None,
    shard_bytes: int | str = "512MiB",
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[str]:
    """Write finished samples to `.tar` or `.parquet` shards that `load` reads. Gives their places.

    `pattern` is a path or a bucket's URL, such as "out/shard-{:05d}.tar". A shard ends at
    `shard_size` samples or at about `shard_bytes`, and appears only when whole. Existing shards are
    an error, unless `overwrite` replaces them once all the new ones are written. `options`, such as
    `shuffle`, `on_error` and `progress`, go to the loader that reads `data`.
    """
    names, overwrite = _Names(pattern), arguments.flag("overwrite", overwrite)
    if unknown := options.keys() - _LOADER_OPTIONS:
        raise TypeError(f"save has no option {min(unknown)!r}")
    if shard_size is not None and not names.numbered:
        raise ValueError("shard_size needs a pattern with a number in it, such as shard-{:05d}.tar")
    most_samples = (
        math.inf if shard_size is None else arguments.integer("shard_size", shard_size, 1)
    )
    most_bytes = arguments.byte_size("shard_bytes", shard_bytes) if names.numbered else math.inf
    data = data if isinstance(data, Stream) else as_dataset(data)
    writer: Writer = TarWriter()
    if names.ending == "parquet":
        writer = ParquetWriter(await shared_pool.run(_class_names, data))

    def prepare(samples: list[Any]) -> list[Record]:
        return list(map(writer.prepare, samples))

    if "rank" not in options:
        options = {"rank": 0, "world_size": 1, **options}
    loader = DataLoader(
        data.transform(KeepEncoded()), _BATCH, collate_fn=prepare, even=False, **options
    )
    sharder = _Sharder(names, writer, most_samples, most_bytes)
    async with Storage(Options.parse(storage_options)) as storage:
        old = await names.existing(storage)
        if old and not overwrite:
            raise ShardsExistError(
                f"{locations.shown(old[0])} exists. Choose another place, or pass overwrite=True"
            )
        try:
            await _write(loader, sharder, storage, publish_early=not old)
        finally:
            await asyncio.shield(shared_pool.run(sharder.close))
        written = [shard.location for shard in sharder.shards]
        for stale in sorted(set(old).difference(written)):
            await staging.remove(storage, stale)
    return written


async def _write(
    loader: DataLoader, sharder: _Sharder, storage: Storage, publish_early: bool
) -> None:
    """Old shards stay until the end, since they may be what is being read."""
    published = 0
    async with loader:
        async for records in loader:
            await shared_pool.run(sharder.add, records)
            while publish_early and published < sharder.whole:
                await sharder.shards[published].publish(storage)
                published += 1
    await shared_pool.run(sharder.add, [], True)
    for shard in sharder.shards[published:]:
        await shard.publish(storage)


def _class_names(data: Any) -> list[str] | None:
    classes = getattr(data, "classes", None)
    named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
    return classes if named else None
