"""Where a loader stands, and where its next iteration starts."""

from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from aioloader.sampling.segments import Segments


class AnyPlace(Protocol):
    @property
    def epoch(self) -> int: ...

    @property
    def position(self) -> int: ...

    @property
    def finished(self) -> bool: ...

    def following(self) -> Self:
        """The start of the next epoch, if this one were left here."""

    def start_of(self, epoch: int) -> Self: ...

    def ended(self) -> Self: ...


P = TypeVar("P", bound=AnyPlace)


def next_batch(place: P) -> P:
    return place.following() if place.finished else place


class Place(NamedTuple):
    """In a dataset."""

    epoch: int
    position: int = 0
    """How much of the epoch's global order has been handed out, over all ranks."""
    finished: bool = False
    checksum: int | None = None
    """Of what an iterated sampler has given up to `position`."""
    segments: Segments = ()
    """For an order that depends on the ranks. They outlast an epoch, since a round may too."""

    def following(self) -> "Place":
        return self.start_of(self.epoch + 1)

    def start_of(self, epoch: int) -> "Place":
        return Place(epoch, segments=self.segments)

    def ended(self) -> "Place":
        return self._replace(finished=True)


class Cursor(Generic[P]):
    """`place` is what a state saves. It follows the batches handed over, never the fetches."""

    def __init__(self, first: P) -> None:
        self.place = first
        self._next_start: P | None = first
        self._loaded: P | None = None

    @property
    def untouched(self) -> bool:
        """True until an iteration has begun from the start that was last set."""
        return self._next_start is not None

    def set_epoch(self, epoch: int) -> None:
        if self._loaded and self._loaded.epoch == epoch:
            self.place = self._next_start = self._loaded
        else:
            self.place = self._next_start = (self._loaded or self.place).start_of(epoch)

    def catch_up(self, epoch: int) -> None:
        """As `set_epoch`, for a caller that counts epochs itself, but never back over a batch."""
        unused = self._next_start is None and not self.place.position
        if epoch > (self._next_start or self.place.following()).epoch or (
            unused and epoch == self.place.epoch
        ):
            self.set_epoch(epoch)

    def load(self, place: P) -> None:
        self.place = self._loaded = place
        self._next_start = next_batch(place)

    def begin(self) -> P:
        """Start an iteration. From a finished place, it is empty."""
        self.place = self._next_start or self.place.following()
        self._next_start = self._loaded = None
        return self.place

    def undo_begin(self) -> None:
        """The iteration could not start, so the next one takes its place."""
        self._next_start = self._loaded = self.place
