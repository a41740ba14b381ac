"""The steps that rearrange one window of samples after another, of which `shuffle` is one."""

import contextlib
import functools
from abc import abstractmethod

from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Item, Mark, Reach
from aioloader.streams import stretches
from aioloader.streams.flow import PAUSE, Flow, Portions
from aioloader.streams.node import Node, Pass


class Windowed(Node):
    """It reads the next window as each leaves.

    In a buffer from which single items leave, some would stay for many windows, and a resume
    would have to read back to them. The mark is where the window began, its number, and how much
    of what was made of it has left.
    """

    reads_ahead_of_mark = True

    def __init__(self, upstream: Node, window: int) -> None:
        super().__init__(upstream)
        self.window = window

    @abstractmethod
    def arranged(self, items: list[Item], trip: Pass, number: int) -> list[Item]:
        """What leaves for a window's items."""

    def first_number(self, trip: Pass) -> int:
        return 0

    def next_number(self, number: int, arranged: list[Item]) -> int:
        return number + 1

    def _mark_at(self, reach: Reach) -> Mark:
        return self.inputs[0].mark_at(reach), None, 0

    def open(self, trip: Pass, mark: Mark) -> Flow:
        start, number, gone = mark or (None, None, 0)
        number = self.first_number(trip) if number is None else number
        with contextlib.closing(self.inputs[0].open(trip.unlimited(), start)) as flow:
            coming = _Coming(flow)
            while True:
                yield from coming.fill(self.window)
                if not coming.items:
                    return _check_length(0, gone, trip)
                following, reach = coming.items[-1].mark, coming.items[-1].reach
                reach = reach if coming.count == self.window else self.reach_at_end(reach)
                leaving = self.arranged(coming.take(), trip, number)
                total, here = sum(item.count for item in leaving), (start, number)
                start, number = following, self.next_number(number, leaving)
                _check_length(total, gone, trip)
                after, leaving = (start, number, 0), _without_first(leaving, gone)[::-1]
                while leaving:  # so that it keeps none alive
                    gone += (item := leaving.pop()).count
                    if trip.stretches:
                        stamp = functools.partial(_stamp, here, after, reach, total, gone)
                        stretches.stamped(item, stamp)
                    else:
                        _stamp(here, after, reach, total, gone, item, 0)
                    yield item
                    coming.top_up(self.window * gone // total)
                if not total:
                    yield PAUSE
                gone = 0


def _stamp(
    here: Mark, after: Mark, reach: Reach, total: int, gone: int, item: Item, later: int
) -> None:
    item.mark, item.reach = (*here, gone - later) if gone - later < total else after, reach


def _check_length(total: int, gone: int, trip: Pass) -> None:
    if gone and total <= gone and trip.resources.settings.ordered:
        raise ValueError("the stream is shorter than when the state was saved")


def _without_first(items: list[Item], count: int) -> list[Item]:
    for place, item in enumerate(items):
        if count < item.count:
            return [stretches.split(item, count)[1] if count else item, *items[place + 1 :]]
        count -= item.count
    return []


class _Coming:
    """The next window."""

    def __init__(self, flow: Flow) -> None:
        self._portions = Portions(flow)
        self._failure: Exception | None = None
        self.items: list[Item] = []
        self.count = 0

    def fill(self, size: int) -> Flow:
        if self._failure is not None:
            raise self._failure
        while self.count < size and (item := (yield from self._portions.pull(size - self.count))):
            self._add(item)

    def top_up(self, size: int) -> None:
        """It never waits. An error is kept for the next window, so that timing can't move it."""
        try:
            while self._failure is None and self.count < size:
                if not isinstance(entry := self._portions.next(size - self.count), Item):
                    break
                self._add(entry)
        except Exception as error:
            self._failure = error

    def _add(self, item: Item) -> None:
        self.items.append(item)
        self.count += item.count

    def take(self) -> list[Item]:
        items, self.items, self.count = self.items, [], 0
        return items


class Shuffled(Windowed):
    takes_stretches = True

    def __init__(self, upstream: Node, window: int, seed: int) -> None:
        super().__init__(upstream, window)
        self._seed = seed

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.shuffle({self.window}, seed={self._seed})"

    def arranged(self, items: list[Item], trip: Pass, number: int) -> list[Item]:
        size, seeds = sum(item.count for item in items), (*trip.own_seeds, self.depth, self._seed)
        # By sorting hashes, since NumPy may change how it permutes.
        order = hashed(size, "window", *seeds, number).argsort(kind="stable")
        if trip.stretches and (whole := stretches.permuted(items, order)):
            return [whole]
        items = stretches.taken_apart(items) if trip.stretches else items
        return [items[slot] for slot in order.tolist()]


def with_failures(made: list[Item], failed: list[Item]) -> list[Item]:
    """Spread evenly among what was made of the others, so that their rate is judged rightly."""
    shares = [
        ((n + 0.5) / len(kind), item) for kind in (failed, made) for n, item in enumerate(kind)
    ]
    return [item for _, item in sorted(shares, key=lambda share: share[0])]
