"""A dataset's fetch stage, which runs on the dataset's own loop."""

from collections.abc import Callable

from aioloader.datasets.fetching import Fetching
from aioloader.datasets.readers import Reader
from aioloader.pipeline.engine import Shared
from aioloader.pipeline.indexed.admission import Admission
from aioloader.pipeline.work import Item
from aioloader.runtime.tuning import ConcurrencyTuner


class Fetcher(Fetching[Item]):
    def __init__(
        self,
        admission: Admission,
        tuner: ConcurrencyTuner,
        shared: Shared,
        forward: Callable[[list[Item]], None],
    ) -> None:
        super().__init__(tuner, shared.progress, shared.settings.timeout)
        self._admission = admission
        self._read_ahead = shared.read_ahead
        self._meters = shared.meters
        self._meter = shared.meters.stages["fetch"]
        self._forward = forward

    async def run(self, finished: Callable[[], bool]) -> None:
        """Fetch until `finished`: substitutes may be asked for after the plan has run out."""
        try:
            await super().run(finished)
        finally:
            self._meter.working.set(False)
            self._meter.held_back.set(False)

    def _ready(self) -> bool:
        return self._admission.ready()

    def _take(self) -> tuple[Reader, list[Item]] | None:
        return self._admission.take()

    def _arrived(self, item: Item) -> None:
        self._read_ahead.fetched(item)

    def _hand_on(self, items: list[Item], busy_seconds: float) -> None:
        self._meter.add(len(items), busy_seconds)
        self._forward(items)

    def _update_meters(self) -> None:
        meters, read_ahead = self._meters, self._read_ahead
        busy = self._lanes.in_flight or self._lanes.aside or self._admission.ready()
        working = bool(busy) and not read_ahead.backed_up
        self._meter.working.set(working)
        self._meter.held_back.set(not working and not self._admission.drained)
        read_ahead.fetch_seconds = self._tuner.latency
        meters.concurrency, meters.most_concurrency = self._tuner.limit, self._tuner.most
        meters.memory_was_full = read_ahead.memory_was_full
        if self._on_callers_loop:
            meters.callers_loop_blocked_seconds = self._clock.blocked_seconds
