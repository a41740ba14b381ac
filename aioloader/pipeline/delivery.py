"""The consumer's side of one iteration. Only here do batches count as delivered."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from anyio.lowlevel import checkpoint

from aioloader.pipeline.failures import FailureLog
from aioloader.pipeline.run import Run
from aioloader.runtime import activity
from aioloader.runtime.edge import on_asyncio
from aioloader.runtime.loops import running_loop
from aioloader.stages.item import Batch

logger = logging.getLogger("aioloader")

STALL_SECONDS = 60.0
_CHECK_SECONDS = 0.25  # a notebook's interrupt is noticed only when its loop wakes
_LONG_STEP_SECONDS = 0.001
_LONGEST_UNSUSPENDED_SECONDS = 0.001
_QUIET_TURNS = 4  # a reply takes three turns of the loop to leave the fetch stage

END: Any = object()
_LEFT_OUT: Any = object()


class Listener:
    """Follows the batches as they are handed over, as a loader's place and a progress bar do."""

    def taken(self, batch: Batch) -> None:
        """Told first, and also of a batch that has failed or is left out."""

    def delivered(self, batch: Batch) -> None: ...

    def finished(self) -> None: ...

    def failed_to_start(self) -> None: ...

    def stopped(self) -> None: ...


class Delivery:
    """Takes batches from a run's outbox, on the consumer's own thread.

    As in torch's loader, `timeout` limits one wait, and with `survives_errors` the consumer may go
    on after a batch that raised.
    """

    def __init__(
        self,
        run: Run,
        failures: FailureLog,
        listeners: Sequence[Listener] = (),
        timeout: float | None = None,
        survives_errors: bool = False,
    ) -> None:
        self._timeout, self._survives_errors = timeout or math.inf, survives_errors
        self.run, self.meters = run, run.meters
        self._budget, self._outbox = run.budget, run.outbox
        self._failures = failures
        self._listeners = listeners
        self._handed_over: float | None = None
        self._waiting_since: float | None = None
        self._next_report, self._patience = 0.0, min(_CHECK_SECONDS, STALL_SECONDS, self._timeout)
        self._over = False
        self.on_stop: Callable[[], object] = lambda: None
        self._suspend_after = 0.0
        self._forks = activity.forks

    async def next(self) -> Any:
        """The next batch, or END."""
        # A cancelled wait has suspended already, and a timeout of 0 would cancel every further one.
        is_retry = self._waiting_since is not None
        step_seconds, loop = self._begin_waiting(), running_loop()
        task = loop and asyncio.current_task(loop)
        while not self._over:
            # Without a real suspension, Ctrl-C is never delivered. One gives up the GIL, though,
            # which for the smallest batches costs more than making them.
            overdue = not is_retry and perf_counter() > self._suspend_after
            if not task or task.cancelling() or overdue:
                await (asyncio.sleep(0) if loop else checkpoint())  # anyio's costs more
                self._suspend_after = perf_counter() + _LONGEST_UNSUSPENDED_SECONDS
            if step_seconds > _LONG_STEP_SECONDS and loop in self.run.resources.loops_in_use():
                await self._let_fetches_catch_up(step_seconds)
            while not self._outbox.ready():
                self._note_waiting()
                await on_asyncio(self._outbox.changed.wait(self._outbox.ready, self._patience))
            if (value := self._take()) is not _LEFT_OUT:
                return value
            is_retry = False
        return END

    def next_blocking(self) -> Any:
        self._begin_waiting()
        while not self._over:
            while not self._outbox.ready():
                self._note_waiting()
                self._outbox.changed.block(self._outbox.ready, self._patience)
            if (value := self._take()) is not _LEFT_OUT:
                return value
        return END

    async def _let_fetches_catch_up(self, most_seconds: float) -> None:
        """Between blocking steps, this is the only time that fetches on the caller's loop get."""
        deadline, quiet = perf_counter() + most_seconds, 0
        while quiet < _QUIET_TURNS and perf_counter() < deadline:
            events = self.meters.callers_loop_events
            await asyncio.sleep(0)
            quiet = quiet + 1 if events == self.meters.callers_loop_events else 0

    def _begin_waiting(self) -> float:
        """Gives how long the consumer kept the previous batch."""
        if not self._over:
            activity.refuse_if_forked(self._forks)
        if self._waiting_since is not None or self._over:  # the previous wait was cancelled
            return 0.0
        self._waiting_since = now = perf_counter()
        self._next_report = now + STALL_SECONDS
        step_seconds = 0.0 if self._handed_over is None else now - self._handed_over
        self.meters.asked(step_seconds)
        return step_seconds

    def _note_waiting(self) -> None:
        if not self._budget.consumer_waiting:
            self._budget.consumer_waiting = True
            self.run.progress.notify()
            return
        self.run.check_loops()
        now = perf_counter()
        if (waited := now - (self._waiting_since or now)) >= self._timeout:
            self._waiting_since = now
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        if now >= self._next_report:
            self._next_report = now + STALL_SECONDS
            logger.warning("No batch for %.0f s. Waiting for %s.", waited, self._awaited())

    def _awaited(self) -> str:
        if self._budget.collating:
            return "collate"
        if (feed := self.run.feed) is None:
            return "the dataset to open, or the sampler to start"
        if not (items := feed.awaited()):
            return feed.waits_for
        named = ", ".join(f"{item.stage} of sample {item.name}" for item in items[:3])
        return named + (f" and {len(items) - 3} more" if len(items) > 3 else "")

    def _take(self) -> Any:
        if self._over:
            return END
        batch = None
        try:
            batch = self._outbox.take()
            if batch is None:
                self._failures.finish()
                for listener in self._listeners:
                    listener.finished()
                self.stop()
                return END
            now = perf_counter()
            self._budget.delivered(batch, now)
            for listener in self._listeners:
                listener.taken(batch)
            self.run.progress.notify()
            self._failures.record(batch)
            value = self._receive(batch) if batch.size else _LEFT_OUT
        except BaseException as error:
            if self._survives_errors and batch is not None and error is batch.error:
                self._waiting_since = self._handed_over = None
                raise
            if self.run.feed is None or not self.run.feed.started:
                for listener in self._listeners:
                    listener.failed_to_start()
            self.stop()
            raise
        finally:
            self.meters.failures = self._failures.count
            self.meters.memory_was_full = self._budget.memory_was_full
        if value is _LEFT_OUT:
            return value
        self.meters.handed_over(batch.size, self._waiting_since or now, now)
        self._handed_over, self._waiting_since = now, None
        for listener in self._listeners:
            listener.delivered(batch)
        return value

    def _receive(self, batch: Batch) -> Any:
        """The next batch sets out for the device now, and so travels during this one's step."""
        output = self.run.resources.settings.output
        value, batch.value = output.receive(batch.value), None
        upcoming = self._outbox.upcoming()
        if upcoming is not None and upcoming.size and upcoming.error is None:
            output.send(upcoming.value)
        return value

    async def wait_closed(self) -> None:
        await self.run.wait_closed()

    def stop(self) -> None:
        """End the iteration. A finalizer may call this on any thread."""
        if not self._over:
            self._over = True
            self.run.stop()
            self._outbox.close()
            for listener in self._listeners:
                listener.stopped()
            self.on_stop()
