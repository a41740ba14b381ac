"""`bucket`: batches of samples that are alike in length."""

import copy
import functools
import math
from collections.abc import Callable, Sized
from numbers import Real
from typing import Any

import numpy as np

from aioloader.display.outline import Outline
from aioloader.sample import Audio
from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Item
from aioloader.streams.calling import Step
from aioloader.streams.maps import Mapped
from aioloader.streams.node import Node, Pass
from aioloader.streams.windows import Windowed, with_failures

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDING = 1 + 2**-22  # or 0.3 seconds wouldn't hold three of 0.1


def _length_of_field(name: str, sample: Any) -> Any:
    value = sample[name]
    if isinstance(value, Audio):
        return value.samples.shape[-1] / value.sample_rate
    return len(value) if isinstance(value, Sized) else value


class _Measured(Mapped):
    """It notes each item's length."""

    may_leave_process = False  # sending the sample would take longer

    def __init__(self, upstream: Node, length: Callable[..., Any] | str) -> None:
        function = (
            functools.partial(_length_of_field, length) if isinstance(length, str) else length
        )
        super().__init__(upstream, Step(function, rate_limit=math.inf))
        self.calls_users_code = False

    @staticmethod
    def digest(result: Any) -> float:
        if not (isinstance(result, Real) and 0 <= float(result) < math.inf):
            raise ValueError(
                f"a length is a finite number that is not negative, not {result!r:.60}"
            )
        return float(result)

    def store(self, item: Item, result: Any) -> None:
        item.length = result

    def describe(self) -> str:
        return self.inputs[0].describe()

    def outline(self) -> Outline:
        return self.inputs[0].outline()


class Bucketed(Windowed):
    """Its items are whole batches. A window's number is that of its first batch.

    Ranks can't confer, so all follow one schedule: it says for each step how far up among the
    lengths of a window its batch is to be. Multiples of the golden ratio spread evenly over any
    run of steps, so it doesn't matter that the ranks' windows begin at different ones.
    """

    def __init__(
        self,
        upstream: Node,
        length: Callable[..., Any] | str,
        max_padded: float,
        max_batch_size: int | None,
        window: int,
    ) -> None:
        super().__init__(_Measured(upstream, length), window)
        self._max_padded, self._max_batch_size = max_padded, max_batch_size

    def describe(self) -> str:
        return (
            f"{self.inputs[0].describe()}.bucket({self._max_padded:g}, window={self.window}, "
            f"max_batch_size={self._max_batch_size})"
        )

    def over(self, wrap: Callable[[Node], Node]) -> "Bucketed":
        """The same, of `wrap` of its samples."""
        changed = copy.copy(self)
        Node.__init__(changed, wrap(self.inputs[0]))
        return changed

    def first_number(self, trip: Pass) -> int:
        return trip.batches_before

    def next_number(self, number: int, arranged: list[Item]) -> int:
        return number + sum(item.error is None for item in arranged)

    def arranged(self, items: list[Item], trip: Pass, number: int) -> list[Item]:
        budget = self._max_padded * _ROUNDING
        for item in items:
            if item.error is None and item.length > budget:
                reason = f"its length is {item.length:g}, above max_padded={self._max_padded:g}"
                item.fail(ValueError(reason), "transform")
        good = sorted((item for item in items if item.error is None), key=lambda i: -i.length)
        batches, start = [], 0
        while start < len(good):
            fitting = budget / good[start].length if good[start].length else math.inf
            size = int(min(fitting, self._max_batch_size or len(good)))
            batches.append(_batch(good[start : start + size]))
            start += size
        steps = np.arange(number, number + len(batches), dtype=np.uint64)
        schedule = steps * _GOLDEN + hashed(1, "bucket", *trip.seeds)[0]
        made = [batches[place] for place in schedule.argsort().argsort().tolist()]
        return with_failures(made, [item for item in items if item.error is not None])


def _batch(members: list[Item]) -> Item:
    first = members[0]
    batch = Item(first.index, first.source_index, key_of=first.key_of, members=members)
    batch.value, batch.tried = [member.value for member in members], len(members)
    batch.size = sum(member.size for member in members)
    batch.tallies = tuple(tally for member in members for tally in member.tallies)
    return batch
