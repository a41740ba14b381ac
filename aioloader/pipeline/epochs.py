"""What the loader needs of a dataset or a stream."""

import asyncio
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.pipeline.engine import Shared
from aioloader.pipeline.run import Run
from aioloader.pipeline.work import Batch, Settings
from aioloader.runtime import loops
from aioloader.runtime.loops import Loop
from aioloader.sampling.cursor import Cursor, next_batch
from aioloader.sampling.plan import Planner
from aioloader.sampling.set_epoch import EpochChoices


class Epochs:
    """Each subclass has its own kind of place. It must not refer to the loader, whose finalizer
    calls `release_soon`."""

    def __init__(
        self, cursor: Cursor[Any], sources: Sequence[Dataset], with_epochs: Iterable[Any]
    ) -> None:
        """`with_epochs` are the user's samplers and iterables, which may have a `set_epoch`."""
        self.cursor = cursor
        self._sources = sources
        self._holder = object()
        self._version_1_epoch: int | None = None
        self.choices = EpochChoices([*with_epochs, *(source._users_object() for source in sources)])

    def follow_choice(self) -> None:
        """The user's `set_epoch` on a sampler or a source counts as one on the loader."""
        chosen = self.choices.take()
        resuming = next_batch(self.cursor.place).epoch == self._version_1_epoch
        if chosen is not None and not resuming:
            self.cursor.set_epoch(chosen)

    def size(self) -> int:
        raise NotImplementedError

    def count_steps(self) -> int:
        """A `TypeError` where that can't be known."""
        raise NotImplementedError

    @property
    def step(self) -> int:
        raise NotImplementedError

    def save(self) -> dict[str, Any]:
        raise NotImplementedError

    def load(self, saved: Mapping[str, Any]) -> Any:
        """Check a state, and give its place."""
        raise NotImplementedError

    def seek(self, step: int) -> tuple[Any, int]:
        """A place in the current epoch, and how many batches lie between it and `step`."""
        raise NotImplementedError

    def loop_for_blocking_call(self, call: str, instead: str) -> Loop:
        raise NotImplementedError

    def start(self, place: Any, steps: int | None, shared: Shared, callers_loop: Loop) -> Run:
        """With `steps`, it is only a look at that many batches, which moves nothing."""
        raise NotImplementedError

    def note_delivery(self, start: Any, batch: Batch) -> None:
        """Move the cursor past a batch of the iteration that began at `start`."""
        raise NotImplementedError

    def replan(self, planner: Planner, settings: Settings) -> None:
        """Between iterations, for other ranks."""
        raise NotImplementedError

    def stop_reading_ahead(self) -> None:
        """End any work that goes on between epochs."""

    def steps_if_known(self) -> int | None:
        try:
            return self.count_steps()
        except TypeError:
            return None

    async def hold(self) -> None:
        for source in self._sources:
            await guards.hold(source, self._holder, asyncio.get_running_loop())

    async def release(self) -> None:
        releases = (guards.lifecycle(source).release for source in self._sources)
        await loops.close_all(functools.partial(release, self._holder) for release in releases)

    def release_soon(self) -> None:
        self.stop_reading_ahead()
        for source in self._sources:
            guards.lifecycle(source).release_soon(self._holder)
