"""The nodes that end a flow early or repeat it: `take` and cycling."""

import contextlib
import functools
import itertools
import operator
from typing import Any

from aioloader.sampling.stream_state import DONE
from aioloader.stages.item import Item, Mark, Reach
from aioloader.streams.flow import PAUSE, Flow, Portions, pull
from aioloader.streams.node import Node, Pass
from aioloader.streams.past import ALL, passed
from aioloader.streams.stretches import stamped

_MOST_EMPTY_ROUNDS = 16


class Taken(Node):
    takes_stretches = ends_early = True

    def __init__(self, upstream: Node, count: int) -> None:
        super().__init__(upstream)
        self._count = count

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.take({self._count})"

    def _mark_at(self, reach: Reach) -> Mark:
        return self.inputs[0].mark_at(reach[0]), reach[1]

    def why_not_elastic(self, ranks_change: bool) -> str | None:
        if not self.inputs[0].holds_samples:
            return None
        return "take() can't count what an earlier step was holding. Put it before that step."

    def open(self, trip: Pass, mark: Mark) -> Flow:
        (start, taken), left = mark or (None, 0), self._count
        for deal in trip.past.deals:
            left -= sum(
                min(len(range(rank, left, len(deal))), passed(reach, operator.itemgetter(1)))
                for rank, reach in enumerate(deal)
            )
        share = len(range(trip.rank, left, trip.world_size))
        limit = min(share - taken, share if trip.limit is None else trip.limit)
        inner = trip._replace(limit=limit, past=trip.past.within(operator.itemgetter(0)))
        with contextlib.closing(self.inputs[0].open(inner, start)) as flow:
            portions = Portions(flow)
            while taken < share and (item := (yield from portions.pull(share - taken))):
                taken += item.count
                yield stamped(item, functools.partial(_count, taken))


def _count(taken: int, item: Item, later: int) -> None:
    item.mark, item.reach = (item.mark, taken - later), (item.reach, taken - later)


class Cycled(Node):
    """Each round counts as a later epoch."""

    takes_stretches = True

    def __init__(self, upstream: Node, name: str) -> None:
        super().__init__(upstream)
        self._name = name
        if self.one_shot:
            raise one_shot_error(f"cycle {name}")

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.cycle()"

    def _mark_at(self, reach: Reach) -> Mark:
        inner, number = reach
        return (None, number + 1) if inner == DONE else (self.inputs[0].mark_at(inner), number)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        past, round_of = trip.past, operator.itemgetter(1)
        rounds = [[passed(reach, round_of) for reach in deal] for deal in past.deals]
        start, first = mark or (None, max(map(min, rounds), default=0))
        # Earlier ranks may have left this one nothing of a round. And since files move from rank
        # to rank, one round in which it gets nothing doesn't show that it never will.
        begun = max((n for n in itertools.chain(*rounds) if n < ALL), default=-1)
        empty, patience = 0, min(trip.world_size, _MOST_EMPTY_ROUNDS)
        for number in range(first, min(ALL, passed(past.stop, round_of) + 1)):
            again = trip._replace(
                epoch=trip.epoch + number,
                branch=(*trip.branch, number),
                past=past.within(functools.partial(_in_round, number)),
            )
            empty += start is None and number > begun and past.stop == DONE
            stamp = functools.partial(_note_round, number)
            with contextlib.closing(self.inputs[0].open(again.unlimited(), start)) as flow:
                while item := (yield from pull(flow)):
                    empty = 0
                    yield stamped(item, stamp)
            if empty == patience:
                whose = f" for rank {trip.rank} of {trip.world_size}" * (trip.world_size > 1)
                raise ValueError(f"can't cycle {self._name}: it is empty{whose}")
            start = None
            yield PAUSE


def _in_round(number: int, reach: Any) -> Reach:
    inner, reached = reach
    return inner if reached == number else DONE if reached > number else None


def _note_round(number: int, item: Item, later: int) -> None:
    item.mark, item.reach = (item.mark, number), (item.reach, number)


def one_shot_error(action: str) -> ValueError:
    return ValueError(
        f"can't {action}: its source is a one-shot iterator, which can be read only once. Give "
        "al.Stream the function that makes it, as in al.Stream(read) for al.Stream(read())."
    )
