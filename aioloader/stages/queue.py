"""The queue between two stages."""

import asyncio
import itertools
from collections.abc import Callable
from operator import attrgetter
from typing import Generic, TypeVar

from aioloader.runtime.meters import Stopwatch
from aioloader.stages.item import Batch, Item

T = TypeVar("T", Item, Batch)

_age = attrgetter("number")


class Queue(Generic[T]):
    """A bounded asyncio queue of chunks, from which the oldest batch's entries leave first.

    Chunks are cut anew as they leave, so whatever piled up while the workers were busy shares one
    thread hop. `held_back` runs while a producer waits for room.
    """

    def __init__(self, held_back: Stopwatch | None = None, max_chunks: int = 256) -> None:
        self._chunks: asyncio.Queue[tuple[int, int, list[T]]] = asyncio.PriorityQueue(max_chunks)
        self._held_back = held_back or Stopwatch()
        self._tickets = itertools.count()
        self._length = 0

    def put_nowait(self, chunk: list[T]) -> None:
        self._chunks.put_nowait(self._entry(chunk))

    async def put(self, chunk: list[T]) -> None:
        if chunk and self._chunks.full():
            with self._held_back:
                await self._chunks.put(self._entry(chunk))
        elif chunk:
            self.put_nowait(chunk)

    def _entry(self, chunk: list[T]) -> tuple[int, int, list[T]]:
        self._length += len(chunk)
        return chunk[0].number, next(self._tickets), chunk

    async def get(self, size: Callable[[int], int]) -> list[T]:
        """The next chunk. `size` is told how many entries wait, and says how many to take."""
        _, ticket, chunk = await self._chunks.get()
        most = size(self._length)
        while len(chunk) < most and not self._chunks.empty():
            _, ticket, more = self._chunks.get_nowait()
            chunk += more
        if len(chunk) > most:
            chunk.sort(key=_age)
            self._chunks.put_nowait((chunk[most].number, ticket, chunk[most:]))
            del chunk[most:]
        self._length -= len(chunk)
        return chunk

    def close(self) -> None:
        """Drop what it holds."""
        while not self._chunks.empty():
            self._chunks.get_nowait()
