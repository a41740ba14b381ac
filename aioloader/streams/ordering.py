"""The nodes that choose what comes next from one flow: `shuffle`, `take` and cycling."""

import contextlib
import itertools

from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Item, Mark
from aioloader.streams.flow import PAUSE, Flow, pull
from aioloader.streams.node import Node, Pass


class Shuffled(Node):
    """Permutes one window after another, and reads the next as each leaves.

    In a buffer from which random items leave, some would stay for many windows, and a resume
    would have to read back to them. The mark is where the window began, its number, and how many
    of it have left.
    """

    def __init__(self, upstream: Node, window: int, seed: int) -> None:
        super().__init__(upstream)
        self._window, self._seed = window, seed

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.shuffle({self._window}, seed={self._seed})"

    def open(self, trip: Pass, mark: Mark) -> Flow:
        start, number, gone = mark or (None, 0, 0)
        seeds = *trip.seeds, trip.rank, self.depth, self._seed
        coming: list[Item] = []
        with contextlib.closing(self.inputs[0].open(trip.unlimited(), start)) as flow:
            while True:
                while len(coming) < self._window and (item := (yield from pull(flow))):
                    coming.append(item)
                if len(coming) <= gone:
                    if gone and trip.resources.settings.ordered:
                        raise ValueError("the stream is shorter than when the state was saved")
                    return
                size, following = len(coming), coming[-1].mark
                # By sorting hashes, since NumPy may change how it permutes.
                order = hashed(size, "window", *seeds, number).argsort(kind="stable")
                leaving, coming = [coming[slot] for slot in order[gone:][::-1].tolist()], []
                failure = None
                while leaving:
                    item, gone = leaving.pop(), gone + 1
                    item.mark = (start, number, gone) if leaving else (following, number + 1, 0)
                    yield item
                    failure = failure or _top_up(coming, flow, gone)
                if failure is not None:
                    raise failure
                start, number, gone = following, number + 1, 0


def _top_up(coming: list[Item], flow: Flow, size: int) -> Exception | None:
    """It never waits. An error is kept for the next window, so that timing can't move it."""
    try:
        while len(coming) < size and isinstance(entry := next(flow, None), Item):
            coming.append(entry)
    except Exception as error:
        return error
    return None


class Taken(Node):
    def __init__(self, upstream: Node, count: int) -> None:
        super().__init__(upstream)
        self._count = count

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.take({self._count})"

    def open(self, trip: Pass, mark: Mark) -> Flow:
        start, taken = mark or (None, 0)
        share = len(range(trip.rank, self._count, trip.world_size))
        limit = min(share - taken, share if trip.limit is None else trip.limit)
        with contextlib.closing(self.inputs[0].open(trip._replace(limit=limit), start)) as flow:
            while taken < share and (item := (yield from pull(flow))):
                taken += 1
                item.mark = item.mark, taken
                yield item


class Cycled(Node):
    """Each round counts as a later epoch."""

    def __init__(self, upstream: Node, name: str) -> None:
        super().__init__(upstream)
        self._name = name
        if self.one_shot:
            raise one_shot_error(f"cycle {name}")

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.cycle()"

    def open(self, trip: Pass, mark: Mark) -> Flow:
        start, first = mark or (None, 0)
        for number in itertools.count(first):
            again = trip._replace(epoch=trip.epoch + number, branch=(*trip.branch, number))
            empty = start is None
            with contextlib.closing(self.inputs[0].open(again.unlimited(), start)) as flow:
                while item := (yield from pull(flow)):
                    item.mark, empty = (item.mark, number), False
                    yield item
            if empty:
                whose = f" for rank {trip.rank} of {trip.world_size}" * (trip.world_size > 1)
                raise ValueError(f"can't cycle {self._name}: it is empty{whose}")
            start = None
            yield PAUSE


def one_shot_error(action: str) -> ValueError:
    return ValueError(
        f"can't {action}: its source is a one-shot iterator, which can be read only once. Give "
        "al.Stream the function that makes it, as in al.Stream(read) for al.Stream(read())."
    )
