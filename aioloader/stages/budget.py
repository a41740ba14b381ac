"""The budget: how far the pipeline may run ahead of its consumer, in samples, batches and bytes.

Three threads keep these books without a lock: each total has one writer, and what is held is a
difference of totals. The oldest undelivered batch is always allowed, so nothing can deadlock.
"""

import sys
import threading
from collections import deque
from collections.abc import Iterable

from aioloader.sample import MOST_PARKED, SIZE_MEMORY, UNKNOWN_SAMPLE_BYTES
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.item import Batch, Item
from aioloader.stages.settings import Settings

_BOOKKEEPING_BYTES = 512
_BUFFERS_SHARE = 4

# Thread hops are shared among batches only if there are batches to share them. So beyond
# `prefetch`, the pipeline may hold what the consumer took in these last spans of time. For a
# training step that is nothing.
_FETCH_LEAD_SECONDS = 0.030
_READY_LEAD_SECONDS = 0.012


class _RecentTotal:
    def __init__(self) -> None:
        self._entries: deque[tuple[float, int]] = deque()
        self.total = 0

    def add(self, now: float, amount: int, span: float) -> None:
        """Afterwards, `total` covers the earlier entries that are within `span` of this one."""
        entries = self._entries
        if entries:
            self.total += entries[-1][1]
        while entries and entries[0][0] < now - span:
            self.total -= entries.popleft()[1]
        entries.append((now, amount))


class Budget:
    """`buffers` is the number of a stream's own buffers, which share a part of the limit."""

    def __init__(self, settings: Settings, decoding: DecodeBudget, buffers: int = 0) -> None:
        memory_limit = settings.memory_limit
        self.buffer_bytes = memory_limit // _BUFFERS_SHARE // buffers if buffers else 0
        """For each buffer, with the work in flight that will fill it."""
        self.first_flight = max(1, memory_limit // UNKNOWN_SAMPLE_BYTES // max(1, buffers))
        """How many samples may be on their way to a buffer before the size of any is known."""
        self._limit = memory_limit - buffers * self.buffer_bytes
        self._prefetch, self._workers = settings.prefetch, settings.workers
        self._decoding = decoding
        self._sizes_known = False
        # A small share at first: a stalled sample keeps what it was charged.
        self.sample_bytes = max(1, min(UNKNOWN_SAMPLE_BYTES, memory_limit // 16))
        """What a sample is expected to need at its largest."""

        # Written by the fetch stage.
        self._admitted_bytes = 0
        self._fetched = 0
        self.batch_size = 1
        self.fetch_seconds = 0.0
        self.memory_was_full = False
        # Written by the background loop.
        self._staged_bytes = 0
        self._parked = 0
        self._retried = 0
        self._sent = 0
        self.links_in_flight = 0
        # Written by collate workers, which do need a lock.
        self._collated_bytes = 0
        self._collating = threading.Lock()
        # Written by the consumer.
        self._delivered_bytes = 0
        self._delivered = 0
        self.batches_delivered = 0
        self.consumer_waiting = False
        self._recent_samples = _RecentTotal()
        self._recent_batches = _RecentTotal()

    @property
    def held_bytes(self) -> int:
        taken = self._admitted_bytes + self._staged_bytes + self._collated_bytes
        return taken - self._delivered_bytes

    @property
    def memory_is_full(self) -> bool:
        return self.held_bytes > self._limit

    @property
    def collating(self) -> bool:
        return self._sent > self.batches_delivered

    @property
    def backed_up(self) -> bool:
        """Enough is fetched. Samples parked behind a slow one count only towards memory."""
        backlog = self._fetched - self._retried - self._parked - self._delivered
        backlog -= self.links_in_flight
        size = self.batch_size
        if not self._sent:  # reading further would only take CPU from the first batch
            return backlog >= max(size // 2, 4 * self._workers)
        window = (self._prefetch + 1) * size + max(size, 4 * self._workers)
        return backlog >= window + self._recent_samples.total

    def fetch_room(self, batch_number: int) -> int:
        """How many samples of this batch may start."""
        if batch_number <= self.batches_delivered:
            return sys.maxsize
        if self.backed_up or self._parked >= MOST_PARKED + self.batch_size:
            return 0
        if not self._sizes_known:
            started = self.held_bytes // self.sample_bytes
            return max(2, self._limit // UNKNOWN_SAMPLE_BYTES) - started
        # Collate copies samples into memory of its own, which must fit under the limit as well.
        for_collate = (self._prefetch + 2) * self.batch_size * self.sample_bytes
        for_collate = min(for_collate, self._limit // 3)
        free = self._limit - for_collate - self.held_bytes - self._decoding.reserved
        room = free // self.sample_bytes
        if room < self.batch_size or self._decoding.was_full:
            self.memory_was_full = True
        return room

    def ready_room(self) -> int:
        """How many batches may go to collate."""
        ahead = self._sent - self.batches_delivered
        if self.memory_is_full:
            return int(not ahead)
        if self.memory_was_full:
            return max(0, self._prefetch - ahead)
        extra = self._recent_batches.total
        room = self._prefetch + extra + self.consumer_waiting * (self._workers - 1) - ahead
        return room if room > extra // 2 else 0  # refill in bursts

    def admit(self, items: Iterable[Item], charge: int) -> None:
        """Reserve `charge` bytes for each, in place of what it had."""
        change = 0
        for item in items:
            change += charge - item.charge
            item.charge = charge
        self._admitted_bytes += change

    def fetched(self, item: Item) -> None:
        self._fetched += 1
        item.peak = item.size
        if item.size > item.charge:
            self._admitted_bytes += self._grow(item)

    def staged(self, items: list[Item]) -> None:
        for item in items:
            item.peak = max(item.peak, item.size)
            if item.size > item.charge:
                self._staged_bytes += self._grow(item)

    def _grow(self, item: Item) -> int:
        growth, item.charge = item.size - item.charge, item.size
        self.sample_bytes = max(self.sample_bytes, item.size)
        return growth

    def park(self, items: list[Item]) -> None:
        """These samples are finished, and wait for the rest of their batches."""
        change = largest = 0
        for item in items:
            if item.error is not None:  # it keeps its room, for a substitute
                continue
            charge = item.size + _BOOKKEEPING_BYTES
            if item.kernels is not None:
                charge = max(charge, sum([kernel.result_bytes for kernel in item.kernels.values()]))
            change += charge - item.charge
            item.charge = charge
            if charge > largest or item.peak > largest:
                largest = max(charge, item.peak)
        self._parked += len(items)
        self._staged_bytes += change
        if largest:  # sizes count at once when they rise, and slowly when they fall
            remembered = self._sizes_known * max(0, self.sample_bytes - largest)
            self.sample_bytes = largest + int(remembered * SIZE_MEMORY ** len(items))
            self._sizes_known = True

    def park_stretches(self, items: list[Item]) -> None:
        """They pass through no stage, and count as the samples that they hold."""
        for item in items:
            item.charge = item.size
            self._staged_bytes += item.size
            self._fetched += item.count
            self._parked += item.count
            self.sample_bytes, self._sizes_known = item.size // item.count + 1, True

    def retry(self, samples: int) -> None:
        self._retried += samples
        self._parked -= samples

    def assembled(self, batch: Batch) -> None:
        self._parked -= len(batch.step.indices)
        batch.charge = sum([item.charge for item in batch.items])

    def sent(self, batch: Batch) -> None:
        """One that is gathered takes its memory only from now on."""
        self._staged_bytes += batch.charge if batch.gather else 0
        batch.turn = self._sent
        self._sent += 1

    def collated(self, batch: Batch, size: int) -> None:
        if size > batch.charge:
            with self._collating:
                self._collated_bytes += size - batch.charge
            batch.charge = size

    def delivered(self, batch: Batch, now: float) -> None:
        samples = len(batch.step.indices)
        self._recent_samples.add(now, samples, _FETCH_LEAD_SECONDS + self.fetch_seconds)
        self._recent_batches.add(now, 1, _READY_LEAD_SECONDS)
        self._delivered_bytes += batch.charge
        self._delivered += samples
        self.consumer_waiting = False
        self.batches_delivered += 1
