"""The bases of the datasets that aioloader reads itself, with no `get` of a user's."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from aioloader import arguments
from aioloader.datasets.base import Dataset
from aioloader.datasets.context import ReadContext
from aioloader.datasets.lifecycle import guards
from aioloader.runtime.light_work import LIGHT_SECONDS, LightWork
from aioloader.runtime.threads import shared_pool, within_cap
from aioloader.stages.item import Item
from aioloader.stages.readers import InMemoryReader, Reader, ThreadReader


class BuiltinDataset(Dataset):
    """A dataset with a reader of its own, which serves loaders and `read` alike."""

    background = True

    def _own_reader(self, context: ReadContext) -> Reader:
        raise NotImplementedError

    def _reads_by_loading(self) -> bool:
        """False for a user's subclass with its own `get` or `read`, which must not be bypassed."""
        return self._fetches_with == "read" and type(self).read is BuiltinDataset.read

    def _calls_users_code(self) -> bool:
        return not self._reads_by_loading()

    def _reader(self, context: ReadContext) -> Reader:
        return self._own_reader(context) if self._reads_by_loading() else super()._reader(context)

    async def read(self, indices: Sequence[int]) -> list[Any]:
        """The samples as stored, in this order. An exception stands for a failed one."""
        await guards.open_on_first_need(self)
        length, reader = len(self), self._own_reader(ReadContext(asyncio.get_running_loop()))
        items = [Item(index, arguments.position(index, length)) for index in indices]
        if reader.remote:  # which takes one at a time
            fetches = (reader.fetch([item]) for item in items)
            errors = await asyncio.gather(*fetches, return_exceptions=True)
            return [error or item.value for error, item in zip(errors, items, strict=True)]
        await reader.fetch(items)
        return [item.outcome for item in items]


class BlockingDataset(BuiltinDataset):
    """Samples from a plain, blocking `_load`, which runs on threads, many samples to a hop."""

    _in_memory = False
    """True where `_load` is so quick that a thread would only slow it."""
    _light_seconds = LIGHT_SECONDS

    def _load(self, index: int) -> Any:
        raise NotImplementedError

    def _own_reader(self, context: ReadContext) -> Reader:
        if self._in_memory:
            return InMemoryReader(self._load_many)

        def load(indices: list[int], abandoned: Callable[[], bool]) -> list[Any]:
            with within_cap(self, self.max_concurrency):
                return self._load_many(indices, abandoned)

        light = LightWork(self._light_seconds)
        return ThreadReader(load, context.pool or shared_pool, context.timed, light)

    def _load_many(self, indices: Sequence[int], abandoned: Callable[[], bool]) -> list[Any]:
        samples: list[Any] = []
        for index in indices:
            if abandoned():
                break
            try:
                samples.append(self._load(index))
            except Exception as error:
                samples.append(error)
        return samples
