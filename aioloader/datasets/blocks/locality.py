"""Choosing an order that suits how a dataset is stored, and keeping the blocks that it needs."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.cache import RecentBlocks
from aioloader.datasets.blocks.dataset import BlockDataset
from aioloader.sampling.blocks import NOMINAL_WINDOW, Layout

logger = logging.getLogger("aioloader")

_MOST_AHEAD_IN_ORDER = 8
_FEW_BLOCKS = 16

Shuffle: TypeAlias = bool | Literal["full", "blocks"]


def _in_blocks(dataset: Dataset) -> list[BlockDataset]:
    return [source for source in dataset._distinct_sources() if isinstance(source, BlockDataset)]


def shuffles_by_blocks(dataset: Dataset, shuffle: Shuffle) -> bool:
    """It may block, while datasets over files open."""
    if shuffle is True:
        return any(source._blocks().shuffle_by_blocks for source in _in_blocks(dataset))
    return shuffle == "blocks"


def block_layout(dataset: Dataset, length: int, shuffle: Shuffle) -> Layout | None:
    """None unless the shuffle is by blocks. For a large view it takes a while."""
    return dataset._storage_layout(length) if shuffles_by_blocks(dataset, shuffle) else None


def describe_blocks(dataset: Dataset) -> str:
    """For a saved state. It asks nothing of users' datasets, which may not be open."""
    layouts: Sequence[Layout] = [source._blocks().layout for source in _in_blocks(dataset)]
    digest = hashlib.sha256()
    for layout in layouts:  # as version 1 did, whose states must match it
        digest.update(layout.edges.astype("<i8").tobytes() + bytes([layout.in_version_1().window]))
    return (
        f"{sum(layout.block_count for layout in layouts)} blocks, layout {digest.hexdigest()[:8]}"
    )


def window_of(dataset: Dataset) -> int:
    """That of its layout, without asking anything of users' datasets."""
    return min(
        (
            source._blocks().layout.window if isinstance(source, BlockDataset) else NOMINAL_WINDOW
            for source in dataset._distinct_sources()
        ),
        default=NOMINAL_WINDOW,
    )


class Prefetch(NamedTuple):
    """How one pass reads blocks ahead, and how many it keeps before it is finished with them."""

    recent: RecentBlocks
    lead: int
    """How many positions of the global order ahead its blocks are worth reading."""
    lasting: bool = False
    """The next iteration takes over `recent`."""


def plan_prefetch(
    dataset: Dataset, blocks: Layout | None, in_order: int | None, step: int, world_size: int
) -> Prefetch | None:
    """`blocks` is the layout of a block shuffle, `in_order` the length of a dataset that is read in
    order, and `step` the samples in one of all ranks. None where samples come from anywhere."""
    sources = _in_blocks(dataset)
    if not any(source._reads_whole_blocks(True) for source in sources):
        return None
    layout = blocks or (dataset._storage_layout(in_order) if in_order else None)
    if layout is None or (blocks is None and layout.indices is not None):
        _warn_of_rereading(sources)
        return None
    rows = max(1, layout.length // max(1, layout.block_count))
    if blocks is not None:
        window = max(1, min(layout.window, layout.block_count))
        lead = max(1, -(-layout.window_length // 2)) * world_size
        return Prefetch(RecentBlocks(2 * window + 2, scattered=window > _FEW_BLOCKS), lead)
    remote = any(source._blocks().remote for source in sources)
    ahead = max(1, layout.window // 4) if remote else min(2, layout.window // 2)
    lead = max(min(ahead, _MOST_AHEAD_IN_ORDER) * rows, 2 * step)
    # The step being read is behind the lead, and its blocks must not push out those ahead.
    return Prefetch(RecentBlocks(-(-lead // rows) + step // rows + 2), lead)


def _warn_of_rereading(sources: list[BlockDataset]) -> None:
    for source in sources:
        if source._reads_whole_blocks(False) and source._blocks().nbytes > source._block_memory:
            logger.warning(
                "%r is stored in blocks that don't fit in its block_memory, and this order reads "
                'each of them many times. Pass shuffle="blocks", or raise block_memory.',
                source,
            )
