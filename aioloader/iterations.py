"""The runs that a loader starts: its epochs, and its looks at single batches."""

import dataclasses
import warnings
from collections import deque
from typing import Any

from aioloader.errors import SampleError
from aioloader.outputs.base import Output
from aioloader.pipeline.delivery import Delivery, Listener
from aioloader.pipeline.epochs.base import Epochs
from aioloader.pipeline.failures import FAILURES_KEPT, FailureLog
from aioloader.pipeline.run import Run
from aioloader.pipeline.stats import Stats, summarise
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.loops import Loop
from aioloader.sampling.plan import Planner
from aioloader.stages.item import Batch
from aioloader.stages.settings import Settings
from aioloader.trainers import Orders


class _ProgressBar(Listener):
    def __init__(self, epochs: Epochs) -> None:
        from tqdm.auto import tqdm

        self._epochs, self._counted = epochs, False
        # Driven by hand: wrapping the loader in tqdm would keep its iterator alive after `break`.
        title = f"epoch {epochs.cursor.place.epoch}"
        self._bar = tqdm(desc=title, initial=epochs.step, unit="batch")

    def delivered(self, batch: Batch) -> None:
        if not self._counted:  # the length is known only once the dataset is open
            self._bar.total, self._counted = self._epochs.steps_if_known(), True
        self._bar.update()

    def stopped(self) -> None:
        self._bar.close()


class _OneBehind(Listener):
    """For a consumer that always holds a batch which it has not begun to use."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._unused: Batch | None = None

    def delivered(self, batch: Batch) -> None:
        self._pass_on()
        self._unused = batch

    def finished(self) -> None:
        self._pass_on()
        self._listener.finished()

    def _pass_on(self) -> None:
        if self._unused is not None:
            self._listener.delivered(self._unused)

    def failed_to_start(self) -> None:
        self._listener.failed_to_start()

    def stopped(self) -> None:
        self._listener.stopped()


class Iterations:
    """Starts and stops runs, and holds what lasts from one to the next."""

    def __init__(
        self, epochs: Epochs, planner: Planner, settings: Settings, progress: bool
    ) -> None:
        self.planner, self.settings = planner, settings
        self.failures: deque[SampleError] = deque(maxlen=FAILURES_KEPT)
        self._epochs = epochs
        self._progress = progress
        self._buffers = BufferPool(settings.node)
        self._delivery: Delivery | None = None
        self._runs: list[Run] = []
        self._warned_of_break = False

    def begin_epoch(self, callers_loop: Loop, orders: Orders | None) -> Delivery:
        if orders is None:
            self._warn_of_break()
        else:
            self._epochs.cursor.catch_up(orders.epoch)
        place = self._epochs.cursor.begin()
        listeners: list[Listener] = [self._epochs]
        if self._progress:
            listeners.append(_ProgressBar(self._epochs))
        if orders is not None and orders.reads_ahead:
            listeners = list(map(_OneBehind, listeners))
        failures = FailureLog(self.settings.max_error_rate, self.failures, place.position > 0)
        self._delivery = Delivery(self._begin(place, None, callers_loop), failures, listeners)
        return self._delivery

    def begin_aside(self, place: Any, steps: int, callers_loop: Loop) -> Delivery:
        """A look at `steps` batches, in order, which leaves the loader's place alone."""
        run = self._begin(place, steps, callers_loop)
        return Delivery(run, FailureLog(1.0, deque(maxlen=1), resumed=False))

    def stats(self) -> Stats:
        return summarise(self._delivery.meters if self._delivery else None, self.settings)

    def replan(self, rank: int, world_size: int, output: Output) -> None:
        dealer = dataclasses.replace(self.planner.dealer, rank=rank, world_size=world_size)
        if dealer != self.planner.dealer:
            planner = dataclasses.replace(self.planner, dealer=dealer)
            self._epochs.replan(planner, self.settings)
            self.planner = planner
        self.settings = dataclasses.replace(self.settings, output=output)

    def end(self) -> None:
        """Stop the epoch in progress, if there is one."""
        if self._delivery is not None:
            self._delivery.stop()

    async def close(self) -> None:
        self.end()
        self._epochs.stop_reading_ahead()
        for run in self._runs:
            run.stop()
        for run in self._runs:
            await run.resources.wait_closed()
        self._runs = []
        if self.settings.processes is not None:
            self.settings.processes.close()
        self._buffers.clear()
        await self._epochs.lease.release()

    def _begin(self, place: Any, steps: int | None, callers_loop: Loop) -> Run:
        even_ranks = self.planner.dealer.even and self.planner.dealer.world_size > 1
        settings = dataclasses.replace(
            self.settings,
            ordered=self.settings.ordered or steps is not None,
            keep_every_step=even_ranks or self.planner.steps_per_epoch is not None,
        )
        run = self._epochs.start(place, steps, settings, self._buffers, callers_loop)
        others = [other for other in self._runs if other.resources is not run.resources]
        self._runs = [*(other for other in others if not other.resources.idle), run]
        return run

    def _warn_of_break(self) -> None:
        cursor = self._epochs.cursor
        broke_off = not (cursor.untouched or cursor.place.finished)
        if broke_off and self.planner.dealer.world_size > 1 and not self._warned_of_break:
            self._warned_of_break = True
            warnings.warn(
                "The last epoch was left unfinished, and this iteration starts the next. Every "
                "rank must break alike, or their epochs will differ. set_epoch() is explicit.",
                stacklevel=6,
            )
