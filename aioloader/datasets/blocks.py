"""Datasets whose samples are stored in blocks, such as row groups or runs of records."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.datasets.block_cache import BlockCache, Keep, Rows
from aioloader.datasets.held import Group, Held, grouped
from aioloader.runtime import blocking, loops
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.tasks import all_or_none
from aioloader.sample import Indices
from aioloader.sampling.blocks import MOST_IN_WINDOW, Layout

# These two decide the order of samples, so changing either needs a new state version.
_WINDOW_BYTES = 256 * 1024 * 1024
_SMALL_BYTES = 64 * 1024 * 1024

_REMOTE_READS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Blocks:
    """What a dataset finds when it opens. Nothing in it refers back to the dataset."""

    edges: Indices
    nbytes: int
    """Of all blocks, in memory, as far as metadata tells."""
    read: Callable[[int], Rows]
    remote: bool
    file_edges: Indices
    files: Sequence[Rows] | None
    """Where single samples can be read cheaply, with no block."""
    columnar: bool
    """Whole batches can be gathered, and are not so large that read-ahead must count samples."""

    @property
    def length(self) -> int:
        return int(self.edges[-1])

    @property
    def block_bytes(self) -> int:
        return max(1, self.nbytes // max(1, len(self.edges) - 1))

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.edges, min(MOST_IN_WINDOW, max(2, _WINDOW_BYTES // self.block_bytes)))

    @property
    def shuffle_by_blocks(self) -> bool:
        """What `shuffle=True` means."""
        large = self.files is None and self.nbytes > _SMALL_BYTES
        return self.layout.block_count > 1 and (self.remote or large)


class BlockDataset(Dataset):
    """A subclass defines `_blocks`, and makes sure in `open` that it won't block."""

    background = True
    _whole_blocks_are_faster = False
    """Than single samples, even where those can be read, if they are wanted in order."""

    def __init__(self, block_memory: int | str) -> None:
        self._block_memory = arguments.byte_size("block_memory", block_memory)
        self._cached: tuple[BlockCache, Keep] | None = None

    def _blocks(self) -> Blocks:
        raise NotImplementedError

    def _has_blocks(self) -> bool:
        """Whether `_blocks` would return at once."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self._blocks().length

    async def close(self) -> None:
        self._cached = None

    async def read(self, indices: Sequence[int]) -> list[Any]:
        """The samples as stored, in this order. An exception stands for a failed one."""
        await guards.open_on_first_need(self)
        length = len(self)
        places = np.array([arguments.position(index, length) for index in indices], np.int64)
        return await blocking.run((await self._hold(places, None)).samples)

    def _reads_by_loading(self) -> bool:
        """False for a user's subclass with its own `get` or `read`, which must not be bypassed."""
        return self._fetches_with == "read" and type(self).read is BlockDataset.read

    def _storage_layout(self, length: int) -> Layout:
        return self._blocks().layout

    def _reads_whole_blocks(self, in_block_order: bool) -> bool:
        return self._blocks().files is None or (in_block_order and self._whole_blocks_are_faster)

    def _block_cache(self) -> tuple[BlockCache, Keep]:
        if self._cached is None or self._cached[0].loop is not asyncio.get_running_loop():
            blocks = self._blocks()
            window = blocks.layout.window
            at_once = min(window, _REMOTE_READS_AT_ONCE if blocks.remote else usable_cores(1))
            self._cached = BlockCache(blocks.read, at_once), Keep(2, self._block_memory)
        return self._cached

    async def _hold(self, indices: Indices, keep: Keep | None) -> Held:
        """A reader that goes through the blocks in some order brings its own `keep`, so that
        those it has finished with are dropped."""
        blocks, slots = self._blocks(), [None] * len(indices)
        if blocks.files is not None and not self._reads_whole_blocks(keep is not None):
            groups = grouped(indices, blocks.file_edges)
            return Held([(group, blocks.files[group.number]) for group in groups], slots)
        return await loops.run_on(loops.background.loop, self._hold_blocks(indices, keep))

    async def _hold_blocks(self, indices: Indices, keep: Keep | None) -> Held:
        blocks, groups = self._blocks(), list(grouped(indices, self._blocks().edges))
        held = Held([], [None] * len(indices))
        most = max(2 * blocks.layout.window, _WINDOW_BYTES // blocks.block_bytes)
        if len(groups) <= most:
            return held._replace(pieces=await self._pieces(groups, keep))
        for start in range(0, len(groups), most):  # so many can't be in memory at once
            held = held._replace(pieces=await self._pieces(groups[start : start + most], keep))
            held = Held([], await blocking.run(held.samples))
        return held

    async def _pieces(self, groups: list[Group], keep: Keep | None) -> list[tuple[Group, Rows]]:
        cache, shared = self._block_cache()
        found = {group.number: cache.find(group.number, keep or shared) for group in groups}
        reads = {
            number: asyncio.create_task(cache.get(number, keep or shared))
            for number, block in found.items()
            if block is None
        }
        await all_or_none(list(reads.values()))
        return [(group, found[group.number] or reads[group.number].result()) for group in groups]
