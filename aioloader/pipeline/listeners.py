"""What follows the batches as they are handed over: the loader's place, and a progress bar."""

from collections.abc import Callable

from aioloader.sampling.cursor import Cursor, Place
from aioloader.sampling.plan import Step


class Listener:
    """Follows nothing, as `peek` and `fetch_batch` need."""

    def delivered(self, step: Step) -> None:
        pass

    def finished(self) -> None:
        pass

    def failed_to_start(self) -> None:
        pass

    def stopped(self) -> None:
        pass


class EpochListener(Listener):
    def __init__(self, cursor: Cursor, epoch: int) -> None:
        self._cursor = cursor
        self._epoch = epoch

    def delivered(self, step: Step) -> None:
        self._cursor.place = Place(self._epoch, step.end, step.last)

    def finished(self) -> None:
        if not self._cursor.untouched:  # or `set_epoch` in the loop's last round would be undone
            self._cursor.place = self._cursor.place._replace(finished=True)

    def failed_to_start(self) -> None:
        self._cursor.undo_begin()


class ProgressListener(EpochListener):
    def __init__(
        self, cursor: Cursor, epoch: int, step: int, count_steps: Callable[[], int | None]
    ) -> None:
        from tqdm.auto import tqdm

        super().__init__(cursor, epoch)
        self._count_steps: Callable[[], int | None] | None = count_steps
        # Driven by hand: wrapping the loader in tqdm would keep its iterator alive after `break`.
        self._bar = tqdm(desc=f"epoch {epoch}", initial=step, unit="batch")

    def delivered(self, step: Step) -> None:
        super().delivered(step)
        if self._count_steps is not None:  # the length is known only once the dataset is open
            self._bar.total, self._count_steps = self._count_steps(), None
        self._bar.update()

    def stopped(self) -> None:
        self._bar.close()
