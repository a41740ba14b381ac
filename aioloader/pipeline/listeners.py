"""What follows the batches as they are handed over: the loader's place, and a progress bar."""

from aioloader.pipeline.epochs.base import Epochs
from aioloader.stages.item import Batch


class Listener:
    """Follows nothing, as `peek` and `fetch_batch` need."""

    def delivered(self, batch: Batch) -> None:
        pass

    def finished(self) -> None:
        pass

    def failed_to_start(self) -> None:
        pass

    def stopped(self) -> None:
        pass


class EpochListener(Listener):
    """Moves the loader's place."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs
        self._cursor = epochs.cursor
        self._start, self._count = epochs.cursor.place, 0

    def delivered(self, batch: Batch) -> None:
        self._count += 1
        self._epochs.note_delivery(self._start, self._count, batch)

    def finished(self) -> None:
        if not self._cursor.untouched:  # or `set_epoch` in the loop's last round would be undone
            self._cursor.place = self._cursor.place.ended()

    def failed_to_start(self) -> None:
        self._cursor.undo_begin()


class ProgressListener(EpochListener):
    def __init__(self, epochs: Epochs) -> None:
        from tqdm.auto import tqdm

        super().__init__(epochs)
        self._counted = False
        # Driven by hand: wrapping the loader in tqdm would keep its iterator alive after `break`.
        self._bar = tqdm(desc=f"epoch {self._start.epoch}", initial=epochs.step, unit="batch")

    def delivered(self, batch: Batch) -> None:
        super().delivered(batch)
        if not self._counted:  # the length is known only once the dataset is open
            self._bar.total, self._counted = self._epochs.steps_if_known(), True
        self._bar.update()

    def stopped(self) -> None:
        self._bar.close()
