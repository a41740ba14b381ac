"""What a run needs of its feed."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from aioloader.stages.item import Batch, Item


class Feed(ABC):
    """Makes a run's items, and cuts the finished ones into batches.

    `fetch` runs on the fetch loop and the rest on the background loop, but any thread may ask for
    `started` and `awaited`.
    """

    seeds: tuple[int, int]
    """The loader's seed, and the epoch."""
    whole: deque[Batch]
    """Batches that can be collated, in the order of delivery."""
    waits_for = "a block of the data, or the sampler"
    """What is awaited when no sample is."""
    caps: Sequence[int] = ()
    """Its datasets' own limits on the fetches in flight."""

    @property
    def started(self) -> bool:
        """False while it could yet fail without using up its epoch."""
        return True

    @abstractmethod
    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        """Hand fetched items to `forward`, until no more will be needed."""

    def accept(self, items: list[Item]) -> None:
        """Take items that are finished or have failed. It never waits."""

    def slot_of(self, item: Item) -> tuple[int, int, int] | None:
        """The number and size of the batch that it is expected in, and its row. No two items get
        one slot. Workers ask."""
        return None

    def awaited(self) -> list[Item]:
        """The samples that the oldest unfinished batch lacks, for a message."""
        return []

    async def read_ahead(self) -> None:
        """Any work that goes on beside the fetches."""

    @abstractmethod
    def clear(self) -> None:
        """Drop all samples, since the run is over."""
