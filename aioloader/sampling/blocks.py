"""A shuffle for data that is stored in blocks, which reads each of them about once."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.permutation import Permutation
from aioloader.sampling.samplers import ComputedSampler

_NOMINAL_BLOCK = 1024
_STRETCH = 65_536
MOST_IN_WINDOW = 32


class Layout(NamedTuple):
    """Which samples are stored together. No block is empty."""

    edges: Indices
    """Block i has the places from `edges[i]` to `edges[i + 1]`."""
    window: int = MOST_IN_WINDOW
    """How many blocks to mix at a time."""
    indices: Indices | None = None
    """The sample at each place. None where they are in order."""

    @classmethod
    def nominal(cls, length: int) -> "Layout":
        """For data that isn't in blocks."""
        return cls(np.append(np.arange(0, length, _NOMINAL_BLOCK), length))

    @classmethod
    def joined(cls, layouts: Sequence["Layout"]) -> "Layout":
        starts = np.cumsum([0, *(layout.length for layout in layouts)])
        shifted = list(zip(layouts, starts, strict=False))
        edges = np.concatenate([[0], *(layout.edges[1:] + start for layout, start in shifted)])
        window = min(layout.window for layout in layouts)
        if all(layout.indices is None for layout in layouts):
            return cls(edges, window)
        indices = [layout.at(np.arange(layout.length)) + start for layout, start in shifted]
        return cls(edges, window, np.concatenate(indices))

    @property
    def length(self) -> int:
        return int(self.edges[-1])

    @property
    def block_count(self) -> int:
        return len(self.edges) - 1

    def at(self, places: Indices) -> Indices:
        return places if self.indices is None else self.indices[places]

    def of_view(
        self, length: int, to_parent: Callable[[Indices], Indices], span: range | None
    ) -> "Layout":
        """Unless they are a `span`, the view's samples take 8 bytes each, and 2 or 4 meanwhile."""
        if span is not None and span.step > 0 and self.indices is None:
            edges = -((span.start - self.edges) // span.step)
            return Layout(np.unique(edges.clip(0, length)), self.window)
        numbers = np.arange(self.block_count, dtype=np.min_scalar_type(self.block_count))
        owners = np.repeat(numbers, np.diff(self.edges))
        if self.indices is not None:
            owners[self.indices] = owners.copy()
        blocks, counts = np.empty(length, numbers.dtype), np.zeros(len(numbers), np.int64)
        for start in range(0, length, _STRETCH):
            some = owners[to_parent(np.arange(start, min(length, start + _STRETCH)))]
            blocks[start : start + _STRETCH] = some
            counts += np.bincount(some, minlength=len(counts))
        edges = np.unique(np.append(0, np.cumsum(counts)))
        in_order = (blocks[1:] >= blocks[:-1]).all()
        return Layout(edges, self.window, None if in_order else blocks.argsort(kind="stable"))

    @property
    def window_length(self) -> int:
        """In samples, on average."""
        return min(self.length, self.window * self.length // max(1, self.block_count))


class BlockSampler(ComputedSampler):
    """The blocks are shuffled, laid end to end, and cut into one run for each rank. A run is cut
    into windows, each of which is permuted. Positions go to the ranks in turn, as they are dealt.
    """

    def __init__(self, layout: Layout, seed: int, world_size: int) -> None:
        super().__init__(layout.length, seed)
        self._layout, self._world_size = layout, world_size

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        layout, ranks = self._layout, self._world_size
        blocks = Permutation(layout.block_count, "blocks", self._seed, epoch)(
            np.arange(layout.block_count)
        )
        edges = np.append(0, np.cumsum(np.diff(layout.edges)[blocks]))
        shifts = layout.edges[blocks] - edges[:-1]
        runs = np.cumsum([0, *(len(range(rank, layout.length, ranks)) for rank in range(ranks))])
        windows = _cut_into_windows(runs, edges, layout.window)

        @functools.lru_cache(4)
        def mixer(window: int) -> Permutation:
            size = int(windows[window + 1] - windows[window])
            return Permutation(size, "window", self._seed, epoch, window)

        def lookup(positions: Indices) -> Indices:
            places = runs[positions % ranks] + positions // ranks
            numbers = np.searchsorted(windows, places, side="right") - 1
            for window in np.unique(numbers).tolist():
                inside, first = numbers == window, windows[window]
                places[inside] = first + mixer(window)(places[inside] - first)
            return layout.at(places + shifts[np.searchsorted(edges, places, side="right") - 1])

        return lookup


def _cut_into_windows(runs: Indices, edges: Indices, window: int) -> Indices:
    """Into windows of like size, so that a run doesn't end in one block, barely shuffled."""
    cuts = [runs]
    firsts, ends = np.searchsorted(edges, runs[:-1], "right") - 1, np.searchsorted(edges, runs[1:])
    for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        if (count := -((first - end) // window)) > 1:
            cuts.append(edges[first + np.arange(1, count) * (end - first) // count])
    return np.unique(np.concatenate(cuts))
