"""Where a loader stands, and where its next iteration starts."""

from typing import NamedTuple


class Place(NamedTuple):
    epoch: int
    position: int = 0
    """How much of the epoch's global order has been handed out, over all ranks."""
    finished: bool = False

    def next_batch(self) -> "Place":
        return Place(self.epoch + 1) if self.finished else self


class Cursor:
    """`place` is what a state saves. It follows the batches handed over, never the fetches."""

    def __init__(self) -> None:
        self.place = Place(0)
        self._next_start: Place | None = self.place
        self._loaded: Place | None = None

    @property
    def untouched(self) -> bool:
        """True until an iteration has begun from the start that was last set."""
        return self._next_start is not None

    def set_epoch(self, epoch: int) -> None:
        loaded = self._loaded
        self.place = self._next_start = loaded if loaded and loaded.epoch == epoch else Place(epoch)

    def load(self, place: Place) -> None:
        self.place = self._loaded = place
        self._next_start = place.next_batch()

    def begin(self) -> Place:
        """Start an iteration. From a finished place, it is empty."""
        self.place = self._next_start or Place(self.place.epoch + 1)
        self._next_start = self._loaded = None
        return self.place

    def undo_begin(self) -> None:
        """The iteration could not start, so the next one takes its place."""
        self._next_start = self._loaded = self.place
