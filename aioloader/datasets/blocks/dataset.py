"""Datasets whose samples are stored in blocks, such as row groups or runs of records."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aioloader import arguments
from aioloader.datasets.blocking import BuiltinDataset
from aioloader.datasets.blocks.cache import BlockCache, RecentBlocks, Rows
from aioloader.datasets.blocks.packed import PackedRows
from aioloader.datasets.blocks.rows import Group, LoadedRows, grouped
from aioloader.datasets.context import Columnar, ReadContext
from aioloader.runtime import blocking, loops
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.tasks import all_or_none
from aioloader.sample import Indices
from aioloader.sampling.blocks import NOMINAL_WINDOW, Layout
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader, ThreadReader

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
        # Where all the blocks fit, their exact size must not decide whether a state loads.
        plenty = max(NOMINAL_WINDOW, len(self.edges) - 1)
        return Layout(self.edges, min(plenty, max(2, _WINDOW_BYTES // self.block_bytes)))

    def read_for(self, number: int, scattered: bool) -> Rows:
        block = self.read(number)
        return (scattered and PackedRows.of(block)) or block

    @property
    def shuffle_by_blocks(self) -> bool:
        """What `shuffle=True` means."""
        large = self.files is None and self.nbytes > _SMALL_BYTES
        return self.layout.block_count > 1 and (self.remote or large)


class BlockDataset(BuiltinDataset):
    """Samples in blocks. A subclass defines `_blocks`, and sees in `open` that it won't block."""

    _whole_blocks_are_faster = False
    """Than single samples, even where those can be read, if they are wanted in order."""

    def __init__(self, block_memory: int | str) -> None:
        self._block_memory = arguments.byte_size("block_memory", block_memory)
        self._cached: tuple[BlockCache, RecentBlocks] | None = None

    def _blocks(self) -> Blocks:
        raise NotImplementedError

    def _has_blocks(self) -> bool:
        """Whether `_blocks` would return at once."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self._blocks().length

    async def close(self) -> None:
        self._cached = None

    def _own_reader(self, context: ReadContext) -> Reader:
        return _BlockReader(self, context)

    def _columnar(self, context: ReadContext) -> Columnar | None:
        if not (self._reads_by_loading() and (blocks := self._blocks()).columnar):
            return None
        load = functools.partial(self._load_rows, recent=context.recent_blocks)
        return Columnar(blocks.nbytes // max(1, blocks.length), load, waits=True)

    def _storage_layout(self, length: int) -> Layout:
        return self._blocks().layout

    def _reads_whole_blocks(self, in_block_order: bool) -> bool:
        return self._blocks().files is None or (in_block_order and self._whole_blocks_are_faster)

    def _block_cache(self) -> tuple[BlockCache, RecentBlocks]:
        if self._cached is None or self._cached[0].loop is not asyncio.get_running_loop():
            blocks = self._blocks()
            window = blocks.layout.window
            at_once = min(window, _REMOTE_READS_AT_ONCE if blocks.remote else usable_cores(1))
            self._cached = BlockCache(blocks.read_for, at_once), RecentBlocks(2, self._block_memory)
        return self._cached

    async def _load_rows(self, indices: Indices, recent: RecentBlocks | None) -> LoadedRows:
        """A reader that goes through the blocks in some order brings its own `recent`, so that
        those it has finished with are dropped."""
        blocks, slots = self._blocks(), [None] * len(indices)
        if blocks.files is not None and not self._reads_whole_blocks(recent is not None):
            groups = grouped(indices, blocks.file_edges)
            return LoadedRows([(group, blocks.files[group.number]) for group in groups], slots)
        return await loops.run_on(loops.background.loop, self._load_blocks(indices, recent))

    async def _load_blocks(self, indices: Indices, recent: RecentBlocks | None) -> LoadedRows:
        blocks, groups = self._blocks(), list(grouped(indices, self._blocks().edges))
        rows = LoadedRows([], [None] * len(indices))
        most = 2 * blocks.layout.window
        if len(groups) <= most:
            return rows._replace(pieces=await self._pieces(groups, recent))
        for start in range(0, len(groups), most):  # so many can't be in memory at once
            rows = rows._replace(pieces=await self._pieces(groups[start : start + most], recent))
            rows = LoadedRows([], await blocking.run(rows.samples))
        return rows

    async def _pieces(
        self, groups: list[Group], recent: RecentBlocks | None
    ) -> list[tuple[Group, Rows]]:
        cache, shared = self._block_cache()
        found = {group.number: cache.find(group.number, recent or shared) for group in groups}
        reads = {
            number: asyncio.create_task(cache.get(number, recent or shared))
            for number, block in found.items()
            if block is None
        }
        await all_or_none(list(reads.values()))
        return [(group, found[group.number] or reads[group.number].result()) for group in groups]


class _BlockReader(ThreadReader):
    def __init__(self, source: BlockDataset, context: ReadContext) -> None:
        super().__init__(lambda *_: [], context.pool or blocking.file_pool, context.timed)
        self._source, self._recent = source, context.recent_blocks

    async def fetch(self, items: Sequence[Item]) -> None:
        indices = np.array([item.source_index for item in items], np.int64)
        rows = await self._source._load_rows(indices, self._recent)
        await self._run(items, lambda *_: rows.samples())
