"""Orders that depend on the world size, and go on when it changes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.blocks import BlockSampler, Layout
from aioloader.sampling.samplers import ComputedSampler
from aioloader.sampling.seeding import groups_by_ranks, with_segments
from aioloader.sampling.segments import Segments, Timeline
from aioloader.sampling.windows import shares


def by_ranks(
    source: Any,
    segments: Segments,
    seed: int,
    epoch: int,
    epoch_length: int | None,
    version_1_epoch: int | None,
) -> tuple[Any, Segments]:
    """The sampler for `source`, a `Layout` or a sampler, and the segments that still matter."""
    if isinstance(source, Layout):
        timeline = Timeline(segments, source.length, epoch_length or source.length)
        source = _ElasticBlockSampler(source, seed, timeline, version_1_epoch)
    elif groups_by_ranks(source) and epoch != version_1_epoch:
        timeline = Timeline(segments, len(source), len(source))
        source = with_segments(source, timeline.within(epoch))
    else:
        return source, ()
    return source, timeline.since(timeline.rounds_of(epoch).start)


class _ElasticBlockSampler(ComputedSampler):
    """Whole rounds, in which each segment's ranks are dealt what those before them left."""

    def __init__(
        self, layout: Layout, seed: int, timeline: Timeline, version_1_epoch: int | None
    ) -> None:
        super().__init__(layout.length, seed)
        self._layout, self._timeline = layout, timeline
        self._old_rounds = () if version_1_epoch is None else timeline.rounds_of(version_1_epoch)

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        segments, old = self._timeline.within(epoch), epoch in self._old_rounds
        starts = np.array([start for start, _ in segments])
        used = [
            shares(stop - start, ranks).tolist()
            for (start, ranks), (stop, _) in itertools.pairwise(segments)
        ]

        @functools.lru_cache(4)
        def lookup_of(number: int) -> Callable[[Indices], Indices]:
            ranks = segments[number][1]
            return BlockSampler(self._layout, self._seed, ranks, used[:number], old)._lookup(epoch)

        def lookup(positions: Indices) -> Indices:
            numbers, indices = starts.searchsorted(positions, "right") - 1, np.empty_like(positions)
            for number in np.unique(numbers).tolist():
                inside = numbers == number
                indices[inside] = lookup_of(number)(positions[inside] - starts[number])
            return indices

        latest = lookup_of(len(segments) - 1)  # now, on the planning thread and not on the loop
        return lookup if used else latest
