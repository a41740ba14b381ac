"""What the loader needs of a dataset or a stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from aioloader.datasets.base import Dataset
from aioloader.datasets.lifecycle.guards import Lease
from aioloader.pipeline.delivery import Listener
from aioloader.pipeline.run import Run
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.loops import Loop
from aioloader.sampling.cursor import Cursor, next_batch
from aioloader.sampling.plan import Planner
from aioloader.sampling.set_epoch import EpochChoices
from aioloader.stages.settings import Settings


class Epochs(Listener, ABC):
    """A loader's place in its data, and the runs that start from it. Deliveries move the place.

    It must not refer to the loader, whose finalizer calls `release_soon`.
    """

    def __init__(
        self, cursor: Cursor[Any], sources: Sequence[Dataset], with_epochs: Iterable[Any]
    ) -> None:
        """`with_epochs` are the user's samplers and iterables, which may have a `set_epoch`."""
        self.cursor = cursor
        self._sources = sources
        self.lease = Lease(sources)
        self._version_1_epoch: int | None = None
        self.choices = EpochChoices([*with_epochs, *(source._users_object() for source in sources)])

    def follow_choice(self) -> None:
        """The user's `set_epoch` on a sampler or a source counts as one on the loader."""
        chosen = self.choices.take()
        resuming = next_batch(self.cursor.place).epoch == self._version_1_epoch
        if chosen is not None and not resuming:
            self.cursor.set_epoch(chosen)

    @abstractmethod
    def count_steps(self) -> int:
        """A `TypeError` where that can't be known."""

    @property
    @abstractmethod
    def step(self) -> int: ...

    @abstractmethod
    def save(self) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, saved: Any) -> Any:
        """Check a dataset's state, or a list of a stream's, and give the place."""

    @abstractmethod
    def seek(self, step: int) -> tuple[Any, int]:
        """A place in the current epoch, and how many batches lie between it and `step`."""

    @abstractmethod
    def start(
        self, place: Any, steps: int | None, settings: Settings, buffers: BufferPool, loop: Loop
    ) -> Run:
        """`loop` is the caller's. With `steps`, it is a look at so many, which moves nothing."""

    def finished(self) -> None:
        if not self.cursor.untouched:  # or `set_epoch` in the loop's last round would be undone
            self.cursor.place = self.cursor.place.ended()

    def failed_to_start(self) -> None:
        self.cursor.undo_begin()

    @abstractmethod
    def replan(self, planner: Planner, settings: Settings) -> None:
        """Between iterations, for other ranks."""

    @abstractmethod
    def stop_reading_ahead(self) -> None:
        """End any work that goes on between epochs."""

    def steps_if_known(self) -> int | None:
        try:
            return self.count_steps()
        except TypeError:
            return None

    def release_soon(self) -> None:
        self.stop_reading_ahead()
        self.lease.release_soon()
