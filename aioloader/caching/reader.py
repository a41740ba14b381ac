"""Reading a dataset through a folder cache: hits from the map, and misses made and kept."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aioloader.caching import entries, keys
from aioloader.caching.cache import FolderCache
from aioloader.caching.keys import Identity
from aioloader.caching.origins import ByIndex, Origin, RemoteFiles, versions_read
from aioloader.caching.store import NewEntry, Store
from aioloader.runtime import blocking
from aioloader.runtime.lanes import aside
from aioloader.runtime.light_work import LightWork
from aioloader.runtime.tasks import all_or_none
from aioloader.runtime.threads import ThreadPool, shared_pool
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Item
from aioloader.stages.links import LinkReader
from aioloader.stages.pool import PRIORITIES
from aioloader.stages.readers import Reader, ThreadReader, WrappingReader
from aioloader.transforms.base import runs_users_code
from aioloader.transforms.chain import Chain

_LOOKED_UP_AT_ONCE = 32
_DECODED_AT_ONCE = 8
_LIGHT_SECONDS = 150e-6

_Miss = tuple[Item, Identity | None]


@dataclass(frozen=True, eq=False)
class FolderLayer:
    """One source's samples in a folder cache, after `chain`."""

    cache: FolderCache
    number: int
    chain: Chain
    source: Any

    def __post_init__(self) -> None:
        if self.cache.key is None:
            if not self.source._has_versions():
                raise ValueError(
                    f"a folder cache can't tell when the samples of {self.source!r} have changed. "
                    + keys.KEY_ADVICE.format("the data or its code")
                )
            keys.describe_steps(self.chain.steps, vouched=False)

    def reader(
        self, source: Reader, decoding: DecodeBudget | None, workers: ThreadPool = shared_pool
    ) -> Reader:
        dataset, vouched = self.source, self.cache.key is not None
        origin = dataset._origin(vouched) if keys.is_built_in(dataset) else None
        origin = origin or ByIndex(type(dataset).__qualname__, self.number, len(dataset))
        return _FolderReader(source, self, origin, Finisher(decoding=decoding), workers)


class _FolderReader(WrappingReader):
    def __init__(
        self,
        inner: Reader,
        layer: FolderLayer,
        origin: Origin,
        finisher: Finisher,
        workers: ThreadPool,
    ) -> None:
        super().__init__(inner)
        self._layer, self._cache, self._origin = layer, layer.cache, origin
        self._finisher, self._workers = finisher, workers
        self._light = LightWork(_LIGHT_SECONDS)
        self._opened: Store | None = None
        # The inner size grows only with misses. Under a timeout, it must stay at one.
        self._chunked = isinstance(inner, ThreadReader) and inner._sizer is not None
        self.size = _LOOKED_UP_AT_ONCE if self._chunked else inner.size

    def _store(self) -> Store:
        if self._opened is None:
            layer = self._layer
            self._opened = self._cache.store(layer.number, self._origin, layer.chain.steps)
        return self._opened

    async def fetch(self, items: Sequence[Item]) -> None:
        if self._opened is None:
            async with aside(queueing=True):
                await blocking.run(self._store)
        if isinstance(origin := self._origin, RemoteFiles):
            origin = origin.for_one_fetch()
            for index in (item.source_index for item in items):
                # A file that was never kept is not worth a request: its version comes with it.
                if self._store().has_file(origin.name(index)):
                    await origin.ask(index)
        if misses := await blocking.run(self._look_up, origin, items):
            await self._read([item for item, _ in misses])
            await self._fetch_links([item for item, _ in misses if item.error is None])
            async with aside(queueing=True):
                await self._make_and_keep(origin, [m for m in misses if m[0].error is None])
        versions_read.set(None)

    def _look_up(self, origin: Origin, items: Sequence[Item]) -> list[_Miss]:
        """Gives the hits their values, and returns the rest."""
        misses = []
        with self._light.alone_if_light(len(items)):
            identities = origin.identify([item.source_index for item in items])
            found = self._store().find(identities)
            for item, identity, entry in zip(items, identities, found, strict=True):
                if entry is None:
                    misses.append((item, identity))
                else:
                    item.value = _sample_for(item, entry)
        self._cache.count(len(items) - len(misses), len(misses))
        return misses

    async def _read(self, items: list[Item]) -> None:
        while items:
            size = len(items) if self.whole_batches else self._inner.size
            some, items = items[:size], items[size:]
            try:
                await self._inner.fetch(some)
            except Exception as error:  # which must not fail the hits
                for item in some:
                    item.fail(error)
        if not self._chunked:
            self.size = self._inner.size

    async def _fetch_links(self, items: list[Item]) -> None:
        stand_ins = [Item(0, 0, chain=self._layer.chain, value=item.value) for item in items]
        for stand_in in stand_ins:
            stand_in.measure()
        await LinkReader().fetch(stand_ins)
        for item, stand_in in zip(items, stand_ins, strict=True):
            item.fill(stand_in.error or stand_in.value)

    async def _make_and_keep(self, origin: Origin, misses: list[_Miss]) -> None:
        chunks = (misses[n : n + _DECODED_AT_ONCE] for n in range(0, len(misses), _DECODED_AT_ONCE))
        jobs = [asyncio.create_task(self._make(origin, chunk)) for chunk in chunks]
        await all_or_none(jobs)
        if made := [entry for job in jobs for entry in job.result()]:
            await blocking.run(self._store().add, made)

    async def _make(self, origin: Origin, misses: list[_Miss]) -> list[NewEntry]:
        return await self._workers.run(
            self._make_blocking, origin, misses, priority=PRIORITIES["decode"]
        )

    def _make_blocking(self, origin: Origin, misses: list[_Miss]) -> list[NewEntry]:
        # On stand-ins, since the items' own chains are the steps that come after the cache.
        finisher, chain = self._finisher, self._layer.chain
        stand_ins = [Item(0, 0, chain=chain, value=item.value) for item, _ in misses]
        for stand_in in stand_ins:
            stand_in.measure()
        deque(finisher.decode(finisher.sort(stand_ins)[0]), maxlen=0)
        deque(finisher.transform(finisher.sort(stand_ins)[1]), maxlen=0)
        # A file that changed while it was read has given the bytes of no one version.
        afterwards = origin.identify([item.source_index for item, _ in misses])
        made = []
        for (item, before), after, done in zip(misses, afterwards, stand_ins, strict=True):
            if done.error is not None:
                item.fail(done.error, done.stage)
                continue
            entry = self._pack(item, done.value, after)
            if entry and (before == after or isinstance(origin, RemoteFiles)):
                made.append(entry)
        return made

    def _pack(self, item: Item, sample: Any, identity: Identity | None) -> NewEntry | None:
        """The item gets what a hit would give, so that nothing after it can tell the two apart."""
        try:
            data = entries.pack(b"" if identity is None else identity.key, sample)
            item.value = _sample_for(item, memoryview(data))
        except (TypeError, ValueError, RecursionError) as error:
            item.value = sample
            advice = "It keeps NumPy arrays, numbers, text and bytes, in dicts, lists and tuples."
            self._cache.warnings.once("value", f"can't keep {item.name}: {error}. {advice}")
            return None
        if identity is None:
            advice = keys.KEY_ADVICE.format("the data")
            message = f"can't keep {item.name}: nothing tells which version it is. {advice}."
            self._cache.warnings.once("version", message)
            return None
        return NewEntry(identity, data, entries.checksum(data))


def _sample_for(item: Item, entry: memoryview) -> Any:
    """A view of the entry, or a copy where a user's step is to come, which may work in place."""
    if any(map(runs_users_code, item.chain.steps)):
        entry = memoryview(bytearray(entry))
    return entries.unpack(entry)
