"""Cutting a stream's finished samples into batches. It knows no loop, and is told the time.

Batches are cut after decode and transform, so that a failed sample can give its place to the next
one of the stream, whichever stage it failed in.
"""

import itertools
import sys
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aioloader.datasets.streams.flow import Credit, Mark
from aioloader.pipeline.failures import JUDGED_FROM, MOST_ATTEMPTS, too_many
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.work import Batch, Item, Settings
from aioloader.sampling.plan import Step

# A state saved after an epoch's last batch must say so, and only the stream's end tells that. But
# a live source's next sample may depend on this very batch, so the wait is bounded.
_END_PATIENCE_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class StreamItem(Item):
    number: int = 0
    """Its place among this rank's samples of the epoch."""
    mark: Mark = None
    credits: tuple[Credit, ...] = ()
    arrived: float = 0.0


@dataclass(slots=True, eq=False)
class StreamBatch(Batch):
    mark: Mark = None
    credits: tuple[Credit, ...] = ()
    judged: int = 0
    steps_so_far: int = 0

    @property
    def tried(self) -> int:
        return self.judged


class Cutting(NamedTuple):
    batch_size: int
    drop_last: bool
    steps: int | None
    """How many batches to make, if that isn't left to the stream's end."""
    looks_ahead: bool
    first_number: int


class StreamAssembler:
    """Lives on the background loop. Other threads may ask, but not tell."""

    def __init__(self, cutting: Cutting, settings: Settings, read_ahead: ReadAhead) -> None:
        self._size, self._drop_last = cutting.batch_size, cutting.drop_last
        self._steps_left, self._next = cutting.steps, cutting.first_number
        self._needed_for_a_step = self._size if cutting.drop_last else 1
        self._lookahead = self._needed_for_a_step if cutting.looks_ahead else 0
        self._settings = settings
        self._read_ahead = read_ahead
        self._unfinished: dict[int, StreamItem] = {}
        self._finished: dict[int, StreamItem] = {}
        self._in_turn: deque[StreamItem] = deque()
        self._filling: list[StreamItem] = []
        self._passed_over: list[StreamItem] = []
        self._latest: StreamItem | None = None
        self._unjudged: list[StreamItem] = []
        self._failed_in_a_row = 0
        self._slots = 0
        """Samples that are in no batch yet, and may still fill a place in one."""
        self._held_since: float | None = None
        self._oldest_arrival = 0.0
        self._cut_short = False
        self._ended = self._ended_well = False
        self.whole: deque[Batch] = deque()
        self.count = self.steps = 0
        self.done = self._steps_left == 0

    def room(self) -> int:
        """How many samples may come in now."""
        if self.done or self._ended or (self._cut_short and self._settings.ordered):
            return 0
        slots = self._slots - self._lookahead
        ahead = max(0, slots) // self._size
        owed = sys.maxsize if self._steps_left is None else self._steps_left * self._size - slots
        allowed = self._read_ahead.fetch_room(self.count + ahead)
        return min(owed, allowed, (ahead + 1) * self._size - slots)

    def expect(self, items: list[StreamItem], now: float) -> None:
        if not self._slots:
            self._oldest_arrival = now
        self._slots += len(items)
        self._unfinished.update({item.number: item for item in items})

    def accept(self, items: list[StreamItem], now: float) -> None:
        for item in items:
            del self._unfinished[item.number]
            if item.error is None:
                item.stage = None
        if self._settings.ordered:
            self._finished.update({item.number: item for item in items})
            while self._next in self._finished:
                self._in_turn.append(self._finished.pop(self._next))
                self._next += 1
        else:
            self._in_turn += items
        self._settle(now)

    def end(self, well: bool, now: float) -> None:
        self._ended, self._ended_well = True, well
        self._settle(now)

    def deadline(self) -> float | None:
        """When to call `expire`."""
        if (held_since := self._held_since) is not None:
            return held_since + _END_PATIENCE_SECONDS
        max_wait, read_ahead = self._settings.max_wait, self._read_ahead
        if max_wait is None or self._cut_short or self._ended or not 0 < self._slots < self._size:
            return None
        # While the consumer is busy, waiting costs nothing and makes the batch larger.
        idle = read_ahead.consumer_waiting and read_ahead.batches_delivered == self.count
        return self._oldest_arrival + max_wait if idle else None

    def expire(self, now: float) -> None:
        if self._held_since is None:
            self._cut_short = True
        else:
            self._release_step()
        self._settle(now)

    def _settle(self, now: float) -> None:
        size = self._size
        while not self.done:
            while self._in_turn and len(self._filling) < size and not self.done:
                self._place(self._in_turn.popleft())
            full = len(self._filling) == size
            closing = (self._ended or self._cut_short) and self._slots == len(self._filling)
            closing |= self._cut_short and bool(self._filling) and not self._settings.ordered
            if self.done or not (full or closing):
                return
            if self._settings.keep_every_step and all(item.error for item in self._filling):
                self._pass_over(self._filling)
                self._filling = []
                if full:
                    continue
            if full and not self._ended and self._slots - size < self._lookahead:
                self._held_since = self._held_since or now
                return
            self._cut_short = False
            # After an error, a short batch would shift those of a resumed run.
            may_be_short = self._ended_well or self._settings.max_wait is not None
            if full or (self._filling and may_be_short and not self._drop_last):
                self._release_step()
            elif self._ended and self._slots == len(self._filling):
                self._release([*self._passed_over, *self._filling], delivers=False)
                self.done = True

    def _place(self, item: StreamItem) -> None:
        self._unjudged.append(item)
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

    def _pass_over(self, items: list[StreamItem]) -> None:
        self._slots -= len(items)
        self._passed_over += items
        if len(self._passed_over) >= JUDGED_FROM:  # the error rate is judged as batches come due
            passed_over, self._passed_over = self._passed_over, []
            self._release(passed_over, delivers=False)

    def _give_up(self, item: StreamItem, raised: bool) -> None:
        batch = self._release([item], delivers=False)
        failure = item.failure(raised)
        batch.failures[-1] = batch.failures[-1][0], failure
        reason = f"{self._failed_in_a_row} samples in a row failed"
        batch.error = failure if raised else too_many(reason, failure)
        self.done = True

    def _release_step(self) -> None:
        items, self._slots = self._passed_over + self._filling, self._slots - len(self._filling)
        self._passed_over, self._filling, self._held_since = [], [], None
        if self._steps_left is not None:
            self._steps_left -= 1
        ran_out = self._ended_well and self._slots < self._needed_for_a_step
        self.done = self._steps_left == 0
        self._release(items, delivers=True, last=ran_out or self.done)
        if self._settings.max_wait is not None and self._slots:
            rest = itertools.chain(
                self._in_turn, self._finished.values(), self._unfinished.values()
            )
            self._oldest_arrival = min(item.arrived for item in itertools.islice(rest, self._size))

    def _release(self, items: list[StreamItem], delivers: bool, last: bool = False) -> StreamBatch:
        """One that delivers nothing only carries failures to the log."""
        good = [item for item in items if item.error is None] if delivers else []
        first = (good or items)[0].position if items else 0
        end, mark = (self._latest.number + 1, self._latest.mark) if self._latest else (0, None)
        indices = np.array([item.index for item in items], np.int64)
        batch = StreamBatch(
            Step(indices, range(first, first + 1), end, last), self.count, list(items)
        )
        batch.mark, batch.judged = mark, len(self._unjudged)
        batch.credits = tuple([credit for item in good for credit in item.credits])
        batch.failures = [
            (place, item.failure()) for place, item in enumerate(self._unjudged) if item.error
        ]
        self.steps += bool(good)
        batch.steps_so_far, self._unjudged = self.steps, []
        self._read_ahead.assembled(batch)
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
