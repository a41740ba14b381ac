"""The steps whose calls give several samples: `flat_map` and `map_batches`."""

import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from aioloader.datasets.frames import is_table
from aioloader.display.outline import Outline
from aioloader.errors import UnusableFunctionError
from aioloader.stages.item import Item, Mark, Reach
from aioloader.streams.calling import Step
from aioloader.streams.flow import PAUSE, Flow, pull
from aioloader.streams.maps import Mapped
from aioloader.streams.node import Node, Pass
from aioloader.streams.pump import item_of


class Flattened(Node):
    """Gives the samples that each item of its input stands for. The mark is that before the item
    and how many of them have left, so a resume calls the function again for that item alone."""

    reads_ahead_of_mark = True

    def describe(self) -> str:
        return self.inputs[0].describe()

    def outline(self) -> Outline:
        return self.inputs[0].outline()

    def _mark_at(self, reach: Reach) -> Mark:
        return self.inputs[0].mark_at(reach), 0

    def wholes(self, trip: Pass, mark: Mark, used: int) -> Flow:
        return self.inputs[0].open(trip, mark)

    @abstractmethod
    def parts(self, whole: Item, used: int) -> Flow:
        """All but the first `used`."""

    def waits_for_end(self, trip: Pass) -> bool:
        """Whether a sample waits until it is known if it is its item's last."""
        return True

    def open(self, trip: Pass, mark: Mark) -> Flow:
        (before, used), waits = mark or (None, 0), self.waits_for_end(trip)
        with contextlib.closing(self.wholes(trip.unlimited(), before, used)) as flow:
            while whole := (yield from pull(flow)):
                after, reach, parts = whole.mark, whole.reach, self.parts(whole, used)
                if (part := (yield from pull(parts))) is None:
                    yield PAUSE
                while part:
                    looks = waits or part.error is not None
                    following, used = (yield from pull(parts)) if looks else None, used + 1
                    part.mark = (after, 0) if looks and not following else (before, used)
                    part.reach = reach
                    yield part
                    part = following if looks else (yield from pull(parts))
                before, used = after, 0


def part_of(whole: Item, part: Item, number: int) -> Item:
    """An error names the sample that it came from, and a mix counts that one once."""
    part.index, part.source_index, part.key_of = whole.index, whole.source_index, whole.key_of
    part.tallies = () if number else whole.tallies
    return part


def _as_list(name: str, result: Any) -> list[Any]:
    """A table would give its columns, and a set another order in the run that resumes."""
    hints: list[tuple[object, str]] = [
        (is_table(result), ". Convert its rows, as with to_dict('records') or to_pylist()"),
        (isinstance(result, set | frozenset), ". For an order that repeats, use sorted()"),
        (isinstance(result, AsyncIterable), ". Pass the async generator function itself"),
        (isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable), ""),
    ]
    for hint in (hint for applies, hint in hints if applies):
        raise UnusableFunctionError(
            f"the function of {name} must give a list of samples, not {type(result).__name__}{hint}"
        )
    return list(result)


class _Listing(Mapped):
    name, gives_many = "flat_map", True

    @staticmethod
    def digest(result: Any) -> list[Any]:
        return _as_list("flat_map", result)


class FlatMapped(Flattened):
    """For a function that returns its samples."""

    def __init__(self, upstream: Node, step: Step) -> None:
        super().__init__(_Listing(upstream, step))

    def parts(self, whole: Item, used: int) -> Flow:
        if whole.error is None and len(whole.value) < used:
            reason = f"the state was saved after {used} of its samples, and it now has fewer"
            whole.fail(ValueError(reason))
        if whole.error is not None:
            yield whole
            return
        for number, sample in enumerate(whole.value[used:], used):
            yield part_of(whole, item_of(sample, 0, None), number)


class _Grouped(Node):
    """Items that have `size` members each. The value is a list of those that have not failed."""

    def __init__(self, upstream: Node, size: int) -> None:
        super().__init__(Mapped(upstream))
        self._size = size

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.lists({self._size})"

    def outline(self) -> Outline:
        return self.inputs[0].outline()

    def open(self, trip: Pass, mark: Mark) -> Flow:
        members: list[Item] = []
        with contextlib.closing(self.inputs[0].open(trip, mark)) as flow:
            while item := (yield from pull(flow)):
                members.append(item)
                if len(members) == self._size:
                    yield _group(members, item.reach)
                    members = []
        if members:
            yield _group(members, self.reach_at_end(members[-1].reach))


def _group(members: list[Item], reach: Reach) -> Item:
    good = [member for member in members if member.error is None]
    group = Item(0, 0, value=[member.value for member in good], members=members)
    group.mark, group.reach, group.size = members[-1].mark, reach, sum(one.size for one in good)
    group.error = None if good else members[0].error
    for member in good:
        member.value = None
    return group


class _OnLists(Mapped):
    name, gives_many = "map_batches", True

    @staticmethod
    def digest(result: Any) -> list[Any]:
        return _as_list("map_batches", result)

    def store(self, item: Item, result: Any) -> None:
        sent = sum(member.error is None for member in item.members or ())
        if len(result) != sent:
            raise UnusableFunctionError(
                f"map_batches' function was given {sent} samples, from this one on, and returned "
                f"{len(result)}. To drop or add samples, follow it with filter or flat_map"
            )
        item.value = result


class BatchMapped(Flattened):
    def __init__(self, upstream: Node, size: int, step: Step) -> None:
        super().__init__(_OnLists(_Grouped(upstream, size), step))

    def parts(self, whole: Item, used: int) -> Flow:
        results = iter(whole.value or ())
        for number, member in enumerate(whole.members or ()):
            if member.error is None:
                member.fill(whole.error or next(results))
                member.stage = whole.stage if member.error else member.stage
                member.measure()
            if number >= used:
                yield member
