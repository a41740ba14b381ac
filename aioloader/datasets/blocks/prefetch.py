"""Reading the blocks that the plan is about to reach."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.dataset import BlockDataset
from aioloader.datasets.blocks.locality import Prefetch
from aioloader.sampling.plan import Plan

_FEWEST_PROBES = 512
_PROBES_A_BLOCK = 4


async def prefetch_blocks(
    dataset: Dataset, plan: Plan, prefetch: Prefetch, reached: Callable[[int], Awaitable[int]]
) -> None:
    """Read blocks ahead for ever. `reached` waits for a position, and gives the current one.

    It samples the order ahead, since a block may hold millions of rows. One that it misses is read
    when its first sample is. Only as many reads are begun as can run, so that a batch that needs
    a block never waits behind a whole window.
    """
    wanted: deque[tuple[BlockDataset, int]] = deque()
    reading: set[tuple[int, int]] = set()
    readers: list[asyncio.Task[None]] = []

    async def read() -> None:
        while wanted:
            source, number = wanted.popleft()
            reading.add((id(source), number))
            await source._block_cache()[0].get(number, prefetch.recent)
            reading.remove((id(source), number))

    async with asyncio.TaskGroup() as reads:
        position = await reached(0)
        while True:
            wanted.clear()
            at_once = 0
            for source, number in _blocks_ahead(dataset, plan, position, prefetch):
                cache = source._block_cache()[0]
                found = cache.find(number, prefetch.recent)
                if found is None and (id(source), number) not in reading:
                    wanted.append((source, number))
                    at_once = max(at_once, cache.at_once)
            readers = [reader for reader in readers if not reader.done()]
            idle = min(len(wanted), at_once - len(readers))
            readers += [reads.create_task(read()) for _ in range(idle)]
            position = await reached(position + max(1, prefetch.lead // 4))


def _blocks_ahead(
    dataset: Dataset, plan: Plan, position: int, prefetch: Prefetch
) -> list[tuple[BlockDataset, int]]:
    """In the order in which they are needed, which the very next samples tell exactly."""
    probes = max(_FEWEST_PROBES, _PROBES_A_BLOCK * prefetch.recent.fewest)
    near = min(prefetch.lead, probes * plan.dealer.world_size)
    stretches = sorted({near, prefetch.lead})
    indices = np.concatenate([plan.probe(position, distance, probes) for distance in stretches])
    routes = dataset._routes_to_sources()
    numbers, located = dataset._locate_in_sources(indices)
    numbers = np.zeros_like(located) if numbers is None else numbers
    found: list[tuple[int, BlockDataset, int]] = []
    for route in np.unique(numbers).tolist():
        source, places = routes[route].source, np.flatnonzero(numbers == route)
        # What a cache holds needs no block.
        if (
            isinstance(source, BlockDataset)
            and source._reads_by_loading()
            and not routes[route].cache
        ):
            blocks = source._blocks().edges.searchsorted(located[places], "right") - 1
            blocks, firsts = np.unique(blocks, return_index=True)
            if source._reads_whole_blocks(True):
                found += zip(
                    places[firsts].tolist(), itertools.repeat(source), blocks.tolist(), strict=False
                )
    found.sort(key=lambda entry: entry[0])
    return [entry[1:] for entry in found[: prefetch.recent.fewest - 1]]
