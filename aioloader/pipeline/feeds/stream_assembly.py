"""Cutting a stream's finished samples into batches. It knows no loop, and is told the time.

Batches are cut after decode and transform, so that a failed sample can give its place to the next
one of the stream, whichever stage it failed in.
"""

import itertools
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aioloader.pipeline.failures import JUDGED_FROM, MOST_ATTEMPTS, too_many
from aioloader.sampling.plan import Step
from aioloader.stages.budget import Budget
from aioloader.stages.item import Batch, Item
from aioloader.stages.settings import Settings
from aioloader.streams.stretches import split


class Cutting(NamedTuple):
    """How one iteration's samples are to be cut."""

    batch_size: int
    drop_last: bool
    steps: int | None
    """How many batches to make, if that isn't left to the stream's end."""
    looks_ahead: Callable[[], bool]
    """Whether a full batch waits for what follows it, so that a state can say if it was the last.
    It is asked once the first sample has come."""
    first_number: int
    world_size: int = 1


class StreamAssembler:
    """Lives on the background loop. Other threads may ask, but not tell."""

    def __init__(self, cutting: Cutting, settings: Settings, budget: Budget) -> None:
        self._size, self._drop_last = cutting.batch_size, cutting.drop_last
        self._steps_left, self._next = cutting.steps, cutting.first_number
        self._needed_for_a_step = self._size if cutting.drop_last else 1
        self._looks_ahead, self._lookahead = cutting.looks_ahead, 0
        self._settings, self._world_size = settings, cutting.world_size
        self._budget = budget
        self._unfinished: dict[int, Item] = {}
        self._finished: dict[int, Item] = {}
        self._in_turn: deque[Item] = deque()
        self._filling: list[Item] = []
        self._filled = 0
        self._passed_over: list[Item] = []
        self._latest: Item | None = None
        self._unjudged: list[Item] = []
        self._failed_in_a_row = 0
        self._slots = 0
        """Samples that are in no batch yet, and may still fill a place in one."""
        self._arrivals: dict[int, float] = {}
        self._oldest_arrival = 0.0
        self._cut_short = False
        self._ended = self._ended_well = False
        self.whole: deque[Batch] = deque()
        self.count, self.delivers = 0, False
        self.done = self._steps_left == 0

    def room(self) -> int:
        """How many samples may come in now."""
        if self.done or self._ended or (self._cut_short and self._settings.ordered):
            return 0
        slots = self._slots - self._lookahead
        ahead = max(0, slots) // self._size
        owed = sys.maxsize if self._steps_left is None else self._steps_left * self._size - slots
        allowed = self._budget.fetch_room(self.count + ahead)
        return min(owed, allowed, (ahead + 1) * self._size - slots)

    def expect(self, items: list[Item], now: float) -> None:
        if self._latest is None:
            self._lookahead = self._needed_for_a_step * self._looks_ahead()
        if not self._slots:
            self._oldest_arrival = now
        if self._settings.max_wait is not None:
            self._arrivals.update({item.number: now for item in items})
        self._slots += sum([item.count for item in items])
        self._unfinished.update({item.number: item for item in items})

    def accept(self, items: list[Item]) -> None:
        for item in items:
            del self._unfinished[item.number]
            if item.error is None:
                item.stage = None
        if self._settings.ordered:
            self._finished.update({item.number: item for item in items})
            while self._next in self._finished:
                self._in_turn.append(item := self._finished.pop(self._next))
                self._next += item.count
        else:
            self._in_turn += items
        self._settle()

    def end(self, well: bool) -> None:
        self._ended, self._ended_well = True, well
        self._settle()

    def deadline(self) -> float | None:
        """When to call `cut_short`."""
        max_wait, budget = self._settings.max_wait, self._budget
        if max_wait is None or self._cut_short or self._ended or not 0 < self._slots < self._size:
            return None
        # While the consumer is busy, waiting costs nothing and makes the batch larger.
        idle = budget.consumer_waiting and budget.batches_delivered == self.count
        return self._oldest_arrival + max_wait if idle else None

    def cut_short(self) -> None:
        self._cut_short = True
        self._settle()

    def _settle(self) -> None:
        size = self._size
        while not self.done:
            while self._in_turn and self._filled < size and not self.done:
                item = self._in_turn.popleft()
                self._place(item if item.count == 1 else self._what_fits(item))
            full = self._filled == size
            closing = (self._ended or self._cut_short) and self._slots == self._filled
            closing |= self._cut_short and bool(self._filling) and not self._settings.ordered
            if self.done or not (full or closing):
                return
            if self._settings.keep_every_step and all(item.error for item in self._filling):
                self._pass_over(self._filling)
                self._filling, self._filled = [], 0
                if full:
                    continue
            if full and not self._ended and self._slots - size < self._lookahead:
                return
            self._cut_short = False
            # After an error, a short batch would shift those of a resumed run.
            may_be_short = self._ended_well or self._settings.max_wait is not None
            if full or (self._filling and may_be_short and not self._drop_last):
                self._release_step()
            elif self._ended and self._slots == self._filled:
                self._release([*self._passed_over, *self._filling], delivers=False)
                self.done = True

    def _what_fits(self, item: Item) -> Item:
        if item.count <= (room := self._size - self._filled):
            return item
        head, tail = split(item, room)
        head.number, head.position, head.charge = item.number, item.position, head.size
        tail.number, tail.position = item.number + room, item.position + room * self._world_size
        tail.charge = item.charge - head.charge
        self._in_turn.appendleft(tail)
        return head

    def _place(self, item: Item) -> None:
        self._unjudged.append(item)
        self._arrivals.pop(item.number, None)
        if self._latest is None or item.number > self._latest.number:
            self._latest = item
        self._failed_in_a_row = 0 if item.error is None else self._failed_in_a_row + 1
        policy = self._settings.on_error
        if item.error is not None and (item.fatal or policy == "raise"):
            self._give_up(item, raised=True)
        elif self._failed_in_a_row >= MOST_ATTEMPTS and self._steps_left is not None:
            self._give_up(item, raised=False)  # the stream cycles, so nothing else would end this
        elif item.error is not None and policy == "replace":
            self._pass_over([item])
        else:
            self._filling.append(item)
            self._filled += item.count

    def _pass_over(self, items: list[Item]) -> None:
        self._slots -= len(items)
        self._passed_over += items
        if len(self._passed_over) >= JUDGED_FROM:  # the error rate is judged as batches come due
            passed_over, self._passed_over = self._passed_over, []
            self._release(passed_over, delivers=False)

    def _give_up(self, item: Item, raised: bool) -> None:
        batch = self._release([item], delivers=False)
        failure = item.failure(raised)
        batch.failures[-1] = batch.failures[-1][0], failure
        reason = f"{self._failed_in_a_row} samples in a row failed"
        batch.error = failure if raised else too_many(reason, failure)
        self.done = True

    def _release_step(self) -> None:
        # Whether the end is known by now would otherwise depend on timing.
        sees_the_end = self._lookahead or self._filled < self._size
        items, self._slots = self._passed_over + self._filling, self._slots - self._filled
        self._passed_over, self._filling, self._filled = [], [], 0
        if self._steps_left is not None:
            self._steps_left -= 1
        ran_out = bool(sees_the_end) and self._ended_well and self._slots < self._needed_for_a_step
        self.done = self._steps_left == 0
        self._release(items, delivers=True, last=ran_out or self.done)
        self._oldest_arrival = next(iter(self._arrivals.values()), 0.0)

    def _release(self, items: list[Item], delivers: bool, last: bool = False) -> Batch:
        """One that delivers nothing only carries failures to the log."""
        good = [item for item in items if item.error is None] if delivers else []
        first = (good or items)[0].position if items else 0
        latest = self._latest
        end, mark = (latest.number + latest.count, latest.mark) if latest else (0, None)
        indices = np.array([item.index for item in items], np.int64)
        if sum(counts := [item.count for item in items]) > len(items):
            indices = indices.repeat(counts)
        batch = Batch(Step(indices, range(first, first + 1), end, last), self.count, list(items))
        batch.mark, batch.reach = mark, latest and latest.reach
        batch.tallies = tuple([tally for item in good for tally in item.tallies])
        for item in self._unjudged:
            if item.error is not None:
                batch.failures.append((batch.tried, item.failure()))
            batch.tried += item.tried
        self.delivers, self._unjudged = self.delivers or bool(good), []
        self._budget.assembled(batch)
        if not delivers:
            batch.items = []
        self.whole.append(batch)
        self.count += 1
        return batch

    def awaited(self) -> list[Item]:
        return [*itertools.islice(self._unfinished.copy().values(), self._size)]

    def clear(self) -> None:
        for held in (self._unfinished, self._finished, self._in_turn, self._filling, self.whole):
            held.clear()
        self._passed_over, self._unjudged, self._latest = [], [], None
