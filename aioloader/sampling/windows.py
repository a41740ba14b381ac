"""Cutting a sequence of blocks into one run for each rank, and each run into shuffled windows.

It decides the order of samples, so a change needs a new state version.
"""

import functools
import itertools

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.permutation import Permutation

_MOST_EXTRA_BLOCKS = 4


def shares(length: int, ranks: int) -> Indices:
    """How many of `length` entries each rank gets, when they are dealt in turn."""
    return (length - np.arange(ranks) + ranks - 1) // ranks


def most_of(samples: int) -> int:
    """A block with more than this many of a window's samples has too little to mix with."""
    return max(1, 2 * samples // 3)


class Windows:
    """A call maps positions, which go to the ranks in turn, to places in the sequence."""

    def __init__(
        self, edges: Indices, ranks: int, window: int, key: tuple[int, ...], version_1: bool
    ) -> None:
        self.runs = runs = np.append(0, np.cumsum(shares(int(edges[-1]), ranks)))
        if version_1:
            cuts = _even_cuts(runs, runs[:-1], runs[1:], edges, window)
        else:
            cuts = _even_cuts(runs, *_without_slivers(runs, edges), edges, window)
            cuts = _without_lone_blocks(cuts, runs, edges, window)
        self.cuts = cuts

        @functools.lru_cache(4)
        def mixer(number: int) -> Permutation:
            return Permutation(int(cuts[number + 1] - cuts[number]), "window", *key, number)

        self.mixer = mixer

    def __call__(self, positions: Indices) -> Indices:
        ranks = len(self.runs) - 1
        places: Indices = self.runs[positions % ranks] + positions // ranks
        numbers = self.cuts.searchsorted(places, "right") - 1
        for number in np.unique(numbers).tolist():
            inside, first = numbers == number, self.cuts[number]
            places[inside] = first + self.mixer(number)(places[inside] - first)
        return places


def _without_slivers(runs: Indices, edges: Indices) -> tuple[Indices, Indices]:
    """Where runs start and stop, leaving out a block of which they have less than half."""
    after = edges.searchsorted(runs)
    before = edges.searchsorted(runs, "right") - 1
    nearest = np.where(edges[after] - runs < runs - edges[before], edges[after], edges[before])
    return nearest[:-1], nearest[1:]


def _even_cuts(
    runs: Indices, starts: Indices, stops: Indices, edges: Indices, window: int
) -> Indices:
    """Windows of like size, so that a run doesn't end in a few blocks, barely shuffled."""
    cuts = [runs]
    firsts, ends = edges.searchsorted(starts, "right") - 1, edges.searchsorted(stops)
    for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        if (count := -((first - end) // window)) > 1:
            cuts.append(edges[first + np.arange(1, count) * (end - first) // count])
    return np.unique(np.concatenate(cuts))


def _without_lone_blocks(cuts: Indices, runs: Indices, edges: Indices, window: int) -> Indices:
    """A window that is mostly one block joins the next, or the one before at the end of a run."""
    pieces, run_edges = np.union1d(edges, runs), set(runs.tolist())
    sizes = np.diff(pieces)

    def is_lone(first: int, end: int) -> bool:
        return int(sizes[first:end].max()) > most_of(int(pieces[end] - pieces[first]))

    kept: list[int] = []
    for first, end in itertools.pairwise(pieces.searchsorted(cuts).tolist()):
        if pieces[first] not in run_edges:
            room = end - kept[-1] <= window + _MOST_EXTRA_BLOCKS
            if first - kept[-1] == 1 or (room and is_lone(kept[-1], first)):
                continue
            if pieces[end] in run_edges and (end - first == 1 or (room and is_lone(first, end))):
                continue
        kept.append(first)
    return np.append(pieces[kept], runs[-1])
