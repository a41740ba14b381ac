"""What ranks have left of their runs, as a sequence of blocks to deal to other ranks."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from aioloader.sample import Array, Indices
from aioloader.sampling.windows import Windows

_STRETCH = 65_536
_WINDOWS_KEPT = 4


def left_of(shares: Indices, used: Sequence[int]) -> Indices:
    counts = [max(0, share - count) for share, count in zip(shares.tolist(), used, strict=True)]
    return np.array(counts, np.int64)


class Remainder:
    """The sequence without the samples that were used. A call gives the places that they had.

    Which samples a rank left in its last window is worked out only once one of them is asked for.
    They keep the sequence's order, so ranks that share them share at most one block.
    """

    def __init__(self, windows: Windows, used: Sequence[int]) -> None:
        self._windows = windows
        runs, cuts = windows.runs, windows.cuts
        left = left_of(np.diff(runs), used)
        self._starts, self._stops = np.append(0, np.cumsum(left)), runs[1:] - left
        self._numbers = cuts.searchsorted(self._stops, "right") - 1
        # Of the window in which each rank stopped. They are equal if it stopped between two.
        self._firsts, self._ends = cuts[self._numbers], cuts[cuts.searchsorted(self._stops)]
        self._unused: OrderedDict[int, Array] = OrderedDict()
        self._room = _WINDOWS_KEPT * int((self._ends - self._firsts).max())

    def edges(self, before: Indices) -> Indices:
        """In a window that was begun, each block is taken to have shrunk alike."""
        before = before[:-1]
        ranks = self._windows.runs.searchsorted(before, "right") - 1
        firsts, stops, ends = self._firsts[ranks], self._stops[ranks], self._ends[ranks]
        shrunk = (before - firsts).clip(0) * (ends - stops) // (ends - firsts).clip(1)
        offsets = np.where(before < ends, shrunk, before - stops)
        return np.union1d(self._starts[ranks] + offsets, self._starts)

    def __call__(self, places: Indices) -> Indices:
        ranks = self._starts.searchsorted(places, "right") - 1
        offsets = places - self._starts[ranks]
        before: Indices = self._stops[ranks] + offsets
        begun = before < self._ends[ranks]
        for rank in np.unique(ranks[begun]).tolist():
            inside = begun & (ranks == rank)
            unused = self._unused_by(rank)[offsets[inside]]
            before[inside] = self._firsts[rank] + unused.astype(np.int64)
        return before

    def _unused_by(self, rank: int) -> Array:
        unused = self._unused.pop(rank, None)
        if unused is None:
            first = self._firsts[rank]
            used, size = int(self._stops[rank] - first), int(self._ends[rank] - first)
            mixer = self._windows.mixer(int(self._numbers[rank]))
            unused = np.empty(size - used, np.min_scalar_type(size))
            for start in range(used, size, _STRETCH):
                stop = min(size, start + _STRETCH)
                unused[start - used : stop - used] = mixer(np.arange(start, stop))
            unused.sort()
            self._room -= len(unused)
            while self._room < 0 and self._unused:
                self._room += len(self._unused.popitem(last=False)[1])
        self._unused[rank] = unused
        return unused
