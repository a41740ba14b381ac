"""What other ranks have used of a stream, and what that leaves to this one.

Beside its mark, an item has a reach: the furthest place that was read from each source to make it.
A source's reach is its mark, `mix`, `take` and cycling nest those of their inputs, and all other
steps hand it on. Whatever lies beyond the reach is untouched, and can be dealt to other ranks.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.stream_state import DONE
from aioloader.stages.item import Mark, Reach

ALL = 2**62
"""A place beyond the end of any source."""
_PLACES_AT_ONCE = 1024


class Past(NamedTuple):
    """As one node sees it."""

    deals: Sequence[Sequence[Reach]] = ()
    """For each earlier set of ranks, the reach at which each of them stopped."""
    reach: Reach = None
    """This rank's own, when its state was saved."""
    stop: Reach = DONE
    """Sources give nothing beyond it, so that only what the steps were holding comes out."""

    def within(self, part: Callable[[Any], Reach]) -> "Past":
        """For an input, whose reach `part` finds in this node's."""

        def inner(reach: Reach) -> Reach:
            return part(reach) if isinstance(reach, tuple) else reach

        deals = [list(map(inner, deal)) for deal in self.deals]
        return Past(deals, inner(self.reach), inner(self.stop))


def passed(reach: Reach, places_before: Callable[[Mark], int]) -> int:
    """For a source: the place below which a rank has used all of its share."""
    return 0 if reach is None else ALL if reach == DONE else places_before(reach)


class Share:
    """One rank's places in a source whose samples go to the ranks in turn.

    After a change of ranks, the places that nobody has used are dealt in turn again. The mark of
    such a source tells `places_before` a place below which its rank has had all of its own.
    """

    def __init__(
        self, rank: int, world_size: int, past: Past, places_before: Callable[[Mark], int]
    ) -> None:
        self._rank, self._world_size = rank, world_size
        self.stop = passed(past.stop, places_before)
        self._used: list[Indices] = []
        """For each earlier deal, how many samples each rank took."""
        for deal in past.deals:
            ends = [self._left_before(passed(reach, places_before)) for reach in deal]
            if any(ends):
                self._used.append(_turns_before(np.array(ends), len(deal)))

    def _left_before(self, place: int) -> int:
        for used in self._used:
            place = _unused_before(place, used)
        return place

    def count_before(self, place: int) -> int:
        return len(range(self._rank, self._left_before(place), self._world_size))

    def place_of(self, number: int) -> int:
        """Of this rank's sample of that number. At least `ALL` if there is none."""
        if not self._used:
            return self._rank + number * self._world_size
        return bisect.bisect_right(range(1, ALL + 1), number, key=self.count_before)

    def between(self, first: int, stop: int) -> Indices:
        stop = max(first, min(stop, self.stop))
        if not self._used:
            return np.arange(self.place_of(self.count_before(first)), stop, self._world_size)
        places = numbers = np.arange(first, stop)
        for used in self._used:
            turns, ranks = np.divmod(numbers, len(used))
            places, first = places[turns >= used[ranks]], _unused_before(first, used)
            numbers = np.arange(first, first + len(places))
        own: Indices = places[numbers % self._world_size == self._rank]
        return own

    def chunks(self, first: int, stop: int = ALL) -> Iterator[Indices]:
        """As `between`, a part at a time."""
        stop, size = min(stop, self.stop), _PLACES_AT_ONCE * self._world_size
        while (first := self.place_of(self.count_before(first))) < stop:
            yield self.between(first, first := min(stop, first + size))

    def each(self, first: int, stop: int = ALL) -> Iterator[int]:
        return itertools.chain.from_iterable(part.tolist() for part in self.chunks(first, stop))


def _turns_before(places: Indices | int, world_size: int) -> Indices:
    """For each rank, how many of the places before these are its own."""
    turns: Indices = -((np.arange(world_size) - places) // world_size)
    return turns


def _unused_before(place: int, used: Indices) -> int:
    return int((_turns_before(place, len(used)) - used).clip(0).sum())
