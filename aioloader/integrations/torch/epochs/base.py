"""What the kinds of iteration share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from typing import Any

from aioloader.integrations.torch.beginning import Beginning
from aioloader.integrations.torch.fetching import Fetcher, Policy, Task
from aioloader.integrations.torch.order import Loader, samplers_of
from aioloader.pipeline.delivery import END
from aioloader.pipeline.failures import FailureLog
from aioloader.runtime.meters import Meters
from aioloader.sampling.seeds import global_seed


class Epoch(ABC):
    """It moves the loader's place as the caller takes batches."""

    meters: Meters
    _abandoned = False

    def __init__(self, loader: Loader, beginning: Beginning, reads_ahead: bool) -> None:
        self._loader, self._beginning, self._reads_ahead = loader, beginning, reads_ahead
        self._identity = loader._identity()
        self._order = beginning.start_order()
        self._place = self._place_at_last_batch = beginning.place
        self._failures = FailureLog(loader.max_error_rate, loader._failures, beginning.resumes)
        self.on_stop: Callable[[], object] = lambda: None
        # A trainer stops at the length, and never asks for the batch that would end the epoch.
        ends_unseen = self._place.seed is not None and not self._identity.is_iterable
        sampler = samplers_of(loader)[0]
        sized = ends_unseen and isinstance(sampler, Sized)
        self._length = len(sampler) + self._order.skipped if sized else math.inf

    @abstractmethod
    def next_blocking(self) -> Any: ...

    @abstractmethod
    async def next(self) -> Any: ...

    @abstractmethod
    def stop(self) -> None: ...

    async def wait_closed(self) -> None: ...

    def abandon(self) -> None:
        """The loader has another place now, which the end of this iteration must not overwrite."""
        self._abandoned = True
        self.stop()

    def _fetcher(self) -> Fetcher:
        loader, is_iterable = self._loader, self._identity.is_iterable
        batched = loader.batch_sampler is not None
        return Fetcher(loader.dataset, loader.collate_fn, batched, is_iterable, loader.drop_last)

    def _first_draws(self, ahead: int) -> Policy:
        """Bring the sampler to this place, and `ahead` batches further."""
        beginning, order, on_error = self._beginning, self._order, self._loader.on_error
        beginning.before_first_draw()
        self._place = place = beginning.place
        with order.drawing:
            substitutes = [] if on_error == "raise" else order.substitutes()
            if not self._identity.is_iterable:
                beginning.skip_taken(order)
            order.look_ahead(ahead)
        seeds = beginning.seeds or (place.base_seed or 0, place.epoch)
        seed = global_seed(*seeds, self._identity.rank)
        return Policy(on_error, self._identity.world_size > 1, substitutes, seed)

    def _advance(self, task: Task) -> None:
        batches, checksum = self._place.batches + 1, None if self._order.skipped else task.checksum
        finished = batches >= self._length
        self._place = self._place._replace(batches=batches, checksum=checksum, finished=finished)

    def _handing_over(self, value: Any) -> Any:
        if self._abandoned:
            return value
        if value is END:
            self._place = self._place._replace(finished=True)
        behind = self._reads_ahead and value is not END
        self._loader._follow(self, self._place_at_last_batch if behind else self._place)
        self._place_at_last_batch = self._place
        return value


def ended_early(batches: int) -> ValueError:
    return ValueError(f"the state was saved after {batches} batches, and the dataset has fewer")
