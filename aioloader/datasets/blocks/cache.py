"""Blocks in memory. All of it lives on the background loop."""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from aioloader.errors import FormatError
from aioloader.runtime import blocking
from aioloader.runtime.blocking import SharedWork
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices


class Rows(Protocol):
    """A block's samples, in memory or within a quick read. Its methods block."""

    @property
    def nbytes(self) -> int: ...

    def samples(self, rows: Indices) -> list[Any]:
        """Copies, as stored. An exception stands for a failed one."""

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        """The same by field, for columnar data. It raises if any sample fails."""


@dataclass(eq=False)
class Failed:
    error: Exception
    nbytes: int = 1024

    def samples(self, rows: Indices) -> list[Any]:
        return [self.error] * len(rows)

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        raise LookupError("the block could not be read")


class RecentBlocks:
    """Keeps alive the most recently used blocks: `fewest` of them, and more while they fit.

    `scattered` says that its reader takes a few rows at a time from each of many blocks.
    """

    def __init__(self, fewest: int, max_bytes: int = 0, scattered: bool = False) -> None:
        self.fewest, self._max_bytes, self.scattered = fewest, max_bytes, scattered
        self._blocks: OrderedDict[int, Rows] = OrderedDict()
        self._bytes = 0

    def use(self, block: Rows) -> None:
        if id(block) in self._blocks:
            self._blocks.move_to_end(id(block))
            return
        self._blocks[id(block)] = block
        self._bytes += block.nbytes
        while len(self._blocks) > self.fewest and self._bytes > self._max_bytes:
            self._bytes -= self._blocks.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._blocks, self._bytes = OrderedDict(), 0


class BlockCache:
    """Reads and finds blocks. One is found for as long as anyone keeps it, and those who want it
    at once share a read. A read that nobody waits for any more is stopped."""

    def __init__(self, read: Callable[[int, bool], Rows], at_once: int) -> None:
        self._read, self.at_once = read, at_once
        self.loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(at_once)
        self._alive: weakref.WeakValueDictionary[int, Rows] = weakref.WeakValueDictionary()
        self._loads: weakref.WeakValueDictionary[int, SharedWork[Rows]] = (
            weakref.WeakValueDictionary()
        )

    def find(self, number: int, recent: RecentBlocks) -> Rows | None:
        if (block := self._alive.get(number)) is not None:
            recent.use(block)
        return block

    async def get(self, number: int, recent: RecentBlocks) -> Rows:
        if (block := self.find(number, recent)) is not None:
            return block
        load = self._loads.setdefault(number, SharedWork())
        block = await load.result(lambda: self._load(number, recent.scattered))
        if number in self._alive:
            recent.use(block)
        return block

    async def _load(self, number: int, scattered: bool) -> Rows:
        block: Rows
        try:
            async with self._slots:
                block = await blocking.run(self._read, number, scattered)
        except FormatError as error:
            block = Failed(error)
        except Exception as error:  # unlike damage, this may pass, so it isn't kept
            return Failed(error)
        self._alive[number] = block
        return block
