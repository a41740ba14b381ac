"""`save`: any dataset or stream, as shards."""

import asyncio
import functools
import math
import os
import warnings
from collections.abc import Coroutine, Mapping
from typing import Any

from aioloader import arguments
from aioloader.datasets.adapter import as_dataset
from aioloader.errors import StorageError, printable
from aioloader.formats.shared.unfinished import PLACEHOLDER
from aioloader.loader import DataLoader
from aioloader.runtime import edge, loops
from aioloader.runtime.threads import shared_pool
from aioloader.saving.sharding import Sharder, ShardNames
from aioloader.saving.writers import ParquetWriter, Record, TarWriter, Writer
from aioloader.storage import locations, staging
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.storage.staging import StagedFile
from aioloader.streams.stream import Stream
from aioloader.transforms.arranging import KeepEncoded

_BATCH = 32
_LOADER_OPTIONS = frozenset(
    {"shuffle", "seed", "sampler", "on_error", "max_error_rate", "timeout", "progress"}
    | {"num_workers", "concurrency", "memory_limit", "executor", "rank", "world_size"}
)


class ShardsExistError(StorageError, FileExistsError):
    """A `StorageError` that `except FileExistsError` also catches."""


@edge.any_loop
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
    `shard_size` samples or at about `shard_bytes`. Until all are there, `load` refuses the set.
    Existing shards are an error, unless `overwrite` replaces them once all the new ones are
    written. `options`, such as `shuffle`, `on_error` and `progress`, go to the loader.
    """
    names, overwrite = ShardNames(pattern), arguments.flag("overwrite", overwrite)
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

    if "rank" not in options:
        options = {"rank": 0, "world_size": 1, **options}
    loader = DataLoader(
        data.transform(KeepEncoded()),
        _BATCH,
        collate_fn=functools.partial(_prepared, writer),
        even=False,
        **options,
    )
    sharder = Sharder(names, writer, most_samples, most_bytes)
    async with Storage(Options.parse(storage_options)) as storage:
        old = await names.existing(storage)
        if old and not overwrite:
            raise ShardsExistError(
                f"{locations.shown(old[0])} exists. Choose another place, or pass overwrite=True"
            )
        try:
            await _write(loader, sharder, storage, publish=not old)
            if old and not sharder.shards:
                raise ValueError("there are no samples to save, so the old shards were left alone")
        except BaseException:
            await asyncio.shield(shared_pool.run(sharder.discard))
            raise
        if old:
            await _uninterrupted(_replace(old, sharder.shards, storage.options))
    written = [shard.location for shard in sharder.shards]
    if written != sorted(written):
        warnings.warn(
            "The shards' names don't sort by their numbers, so al.load reads their folder in "
            "another order. Give the number more digits, as {:05d} does.",
            stacklevel=4,  # past `any_loop`
        )
    return written


def _prepared(writer: Writer, samples: list[Any]) -> list[Record | TypeError]:
    """A failure waits for the writer, which knows the sample's number."""
    records: list[Record | TypeError] = []
    for sample in samples:
        try:
            records.append(writer.prepare(sample))
        except TypeError as error:
            records.append(error)
    return records


async def _write(loader: DataLoader, sharder: Sharder, storage: Storage, publish: bool) -> None:
    """Shards are published as they are finished, but for the first, which completes the set."""
    published = 1

    async def add(records: list[Record | TypeError], last: bool) -> None:
        nonlocal published
        await shared_pool.run(sharder.add, records, last)
        while publish and published < sharder.whole:
            if published == 1:
                await staging.write(storage, sharder.shards[0].location, PLACEHOLDER)
            await sharder.shards[published].publish(storage)
            published += 1

    async with loader:
        async for records in loader:
            await add(records, last=False)
    await add([], last=True)
    if publish and sharder.shards:
        await sharder.shards[0].publish(storage)


async def _replace(old: list[str], shards: list[StagedFile], options: Options) -> None:
    """The old shards may be what was read. Once one is gone, the new ones are the only copy.

    All go before a new one comes, so that not even a reader of only some gets a mixture.
    """
    first, *others = shards
    stale = [location for location in old if location != first.location]
    async with Storage(options) as storage:
        try:
            if stale or others:
                await staging.write(storage, first.location, PLACEHOLDER)
            for location in stale:
                await staging.remove(storage, location)
            for shard in (*others, first):
                await shard.publish(storage)
        except StorageError as error:
            waiting = (
                f"{s.path} for {locations.shown(s.location)}" for s in shards if s.path.exists()
            )
            error.add_note(printable(f"The other new shards are kept: {', '.join(waiting)}"))
            raise


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """On a loop of its own, since Ctrl-C cancels every task of the caller's."""
    done = asyncio.wrap_future(loops.run_apart(work))
    try:
        await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.wait([done])
        raise


def _class_names(data: Any) -> list[str] | None:
    classes = getattr(data, "classes", None)
    named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
    return classes if named else None
