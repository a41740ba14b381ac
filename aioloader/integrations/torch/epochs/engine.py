"""An iteration that a run of the engine serves."""

from collections.abc import Callable
from typing import Any

from aioloader.integrations.torch.beginning import Beginning
from aioloader.integrations.torch.epochs.base import Epoch, ended_early
from aioloader.integrations.torch.feeds import Submissions
from aioloader.integrations.torch.fetching import Task
from aioloader.integrations.torch.order import Loader
from aioloader.pipeline.delivery import END, Delivery, Listener
from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.run import Run
from aioloader.runtime import loops
from aioloader.stages.resources import Resources
from aioloader.stages.settings import Settings


class EngineEpoch(Epoch, Listener):
    """The caller submits a task for each batch that it takes, as with torch's workers."""

    _delivery: Delivery

    def __init__(self, loader: Loader, beginning: Beginning, reads_ahead: bool) -> None:
        super().__init__(loader, beginning, reads_ahead)
        self._submitted = Submissions()
        self._to_replay = self._place.batches * self._identity.is_iterable

    def _run(self, settings: Settings, feed: Callable[[Run], Feed]) -> None:
        async def drive(run: Run) -> None:
            await run.drive(feed(run))

        loop, timeout = loops.background.loop, self._loader.timeout or None
        run = Run(Resources(settings, loop, 1), self._loader._buffers, loop, drive)
        self._delivery = Delivery(run, self._failures, [self], timeout, survives_errors=True)
        self.meters = run.meters
        self._loader._follow(self, self._place)

    def _submit(self, worker: int) -> Task | None:
        if (task := self._order.next()) is None:
            self._submitted.complete = True
        else:
            self._submitted.tasks.append((task, worker))
        return task

    def next_blocking(self) -> Any:
        while True:
            replaying = self._to_replay
            try:
                value = self._delivery.next_blocking()
            except Exception as error:
                self._failed(error, replaying)
            else:
                if not self._was_replayed(value, replaying):
                    return self._handing_over(value)

    async def next(self) -> Any:
        while True:
            replaying = self._to_replay
            try:
                value = await self._delivery.next()
            except Exception as error:
                self._failed(error, replaying)
            else:
                if not self._was_replayed(value, replaying):
                    return self._handing_over(value)

    def _failed(self, error: Exception, replaying: int) -> None:
        if replaying == self._to_replay:  # or it was raised before the state was saved
            self._handing_over(None)
            raise error

    def _was_replayed(self, value: Any, replaying: int) -> bool:
        if replaying and value is END:
            raise ended_early(self._place.batches)
        return replaying > 0

    def stop(self) -> None:
        self._delivery.stop()

    def stopped(self) -> None:
        self.on_stop()

    async def wait_closed(self) -> None:
        await self._delivery.wait_closed()
