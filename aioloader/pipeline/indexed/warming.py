"""Reading the blocks that the plan is about to reach."""

import asyncio
import itertools

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks import BlockDataset
from aioloader.datasets.locality import Sweep
from aioloader.pipeline.indexed.planning import Batches
from aioloader.sampling.plan import Plan

_PROBES = 512


async def warm_blocks(dataset: Dataset, plan: Plan, batches: Batches, sweep: Sweep) -> None:
    """It samples the order ahead, since a block may hold millions of rows. One that it misses
    is read when its first sample is."""
    reading: set[tuple[int, int]] = set()

    async def read(source: BlockDataset, number: int) -> None:
        await source._block_cache()[0].get(number, sweep.keep)
        reading.remove((id(source), number))

    async with asyncio.TaskGroup() as reads:
        while True:
            position = batches.position
            for source, number in _blocks_ahead(dataset, plan, position, sweep):
                found = source._block_cache()[0].find(number, sweep.keep)
                if found is None and (id(source), number) not in reading:
                    reading.add((id(source), number))
                    reads.create_task(read(source, number))
            await batches.passed(position + max(1, sweep.lead // 4))


def _blocks_ahead(
    dataset: Dataset, plan: Plan, position: int, sweep: Sweep
) -> list[tuple[BlockDataset, int]]:
    indices = plan.probe(position, sweep.lead, _PROBES)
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
            and not routes[route].shelf
        ):
            blocks = source._blocks().edges.searchsorted(located[places], "right") - 1
            blocks, firsts = np.unique(blocks, return_index=True)
            if source._reads_whole_blocks(True):
                found += zip(
                    places[firsts].tolist(), itertools.repeat(source), blocks.tolist(), strict=False
                )
    found.sort(key=lambda entry: entry[0])
    return [entry[1:] for entry in found[: sweep.keep.fewest - 1]]
