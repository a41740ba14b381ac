"""Laying blocks end to end. It decides the order of samples, so a change needs a new version."""

from typing import NamedTuple

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.seeds import hashed, scramble

_COIN_BITS = 3


class Rearrangement(NamedTuple):
    """Pieces of a sequence in another order."""

    edges: Indices
    shifts: Indices

    @classmethod
    def of(cls, edges: Indices, order: Indices) -> "Rearrangement":
        moved = np.append(0, np.cumsum(np.diff(edges)[order]))
        return cls(moved, edges[order] - moved[:-1])

    def former(self, places: Indices) -> Indices:
        return places + self.shifts[self.edges.searchsorted(places, "right") - 1]


def spread(count: int, seed: int, epoch: int) -> Indices:
    """`range(count)` in a random order, any stretch of which is spread evenly over the range.

    It is a van der Corput sequence under Owen's scrambling: of each two neighbours, a coin sends
    one to each half of the order, and so on within each half. Eight pairs in a row share a coin,
    which evens the gaps. One coin for all would fall in step with files of equally many blocks.
    """
    bits = max(0, count - 1).bit_length()
    offset, *keys = hashed(bits + 1, "spread", seed, epoch)
    numbers = (np.arange(count) + int(offset) % max(1, count)) % max(1, count)
    ranks = np.zeros(count, np.int64)
    for bit, key in enumerate(keys):
        pairs = (numbers >> (bit + 1 + _COIN_BITS) << bit) | ranks
        coins = (scramble(pairs, key) >> np.uint64(63)).view(np.int64)
        ranks = (ranks << 1) | (((numbers >> bit) & 1) ^ coins)
    return ranks.argsort()


def sliced(edges: Indices, most: int) -> Rearrangement | None:
    """Blocks of more than `most` samples in slices, far apart. None if there is no such block."""
    sizes = np.diff(edges)
    counts = -(-sizes // most)
    if not (counts > 1).any():
        return None
    blocks = np.repeat(np.arange(len(sizes)), counts)
    slices = np.arange(len(blocks)) - (np.cumsum(counts) - counts)[blocks]
    starts = edges[blocks] + slices * sizes[blocks] // counts[blocks]
    along = (slices + (blocks + 0.5) / len(sizes)) / counts[blocks]
    return Rearrangement.of(np.append(starts, edges[-1]), along.argsort(kind="stable"))
