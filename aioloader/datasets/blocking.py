"""Datasets whose reads are plain, blocking calls."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from aioloader import arguments
from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.runtime.threads import shared_pool


class BlockingDataset(Dataset):
    """A subclass defines `_load`. The loader runs it on threads, many samples to a hop."""

    background = True
    _in_memory = False
    """True where `_load` is so quick that a thread would only slow it."""

    def _load(self, index: int) -> Any:
        raise NotImplementedError

    def _reads_by_loading(self) -> bool:
        """False for a user's subclass with its own `get` or `read`, which must not be bypassed."""
        return self._fetches_with == "read" and type(self).read is BlockingDataset.read

    def _within_cap(self) -> contextlib.AbstractContextManager[Any]:
        """A read that was given up on still runs, so only the threads can keep the cap."""
        if self.max_concurrency is None:
            return contextlib.nullcontext()
        return guards.lifecycle(self).thread_slots(self.max_concurrency)

    def _load_on_thread(self, indices: Sequence[int], abandoned: Callable[[], bool]) -> list[Any]:
        with self._within_cap():
            return [] if abandoned() else self._load_many(indices, abandoned)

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

    async def read(self, indices: Sequence[int]) -> list[Any]:
        """The samples as stored, in this order. An exception stands for a failed one."""
        await guards.open_on_first_need(self)
        length = len(self)
        return await self._load_all([arguments.position(index, length) for index in indices])

    async def _load_all(self, places: list[int]) -> list[Any]:
        if self._in_memory:
            return self._load_many(places, lambda: False)
        return await shared_pool.run(self._load_on_thread, places, lambda: False)
