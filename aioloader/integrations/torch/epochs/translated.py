"""An iteration over our twin of torchvision's dataset, on the fused path."""

from typing import Any

from aioloader.datasets.base import Dataset
from aioloader.errors import SampleError
from aioloader.integrations.torch.advice import translated_threads
from aioloader.integrations.torch.beginning import Beginning
from aioloader.integrations.torch.epochs.engine import EngineEpoch
from aioloader.integrations.torch.feeds import TranslatedFeed
from aioloader.integrations.torch.fetching import Task
from aioloader.integrations.torch.order import Loader
from aioloader.integrations.torch.output import Pinning
from aioloader.pipeline.delivery import END
from aioloader.runtime.meters import Meters
from aioloader.stages.item import Batch
from aioloader.stages.settings import Settings

_FEWEST_BATCHES_AHEAD, _FEWEST_SAMPLES_AHEAD = 4, 256


class TranslatedEpoch(EngineEpoch):
    def __init__(
        self, loader: Loader, beginning: Beginning, reads_ahead: bool, dataset: Dataset
    ) -> None:
        super().__init__(loader, beginning, reads_ahead)
        self._dataset, self._started = dataset, False
        self._pending: list[Task] = []
        if loader.num_workers or (beginning.resumes and self._place.batches):
            self._start()
        else:  # torch's sampler would draw at the first `next`
            beginning.end_replay()
            self.meters = Meters()
            loader._follow(self, self._place)

    def _start(self) -> None:
        loader, self._started = self._loader, True
        threads = translated_threads(loader.num_workers)
        samples_ahead = max(_FEWEST_SAMPLES_AHEAD, 8 * threads)
        ahead = _FEWEST_BATCHES_AHEAD + samples_ahead // (loader.batch_size or samples_ahead)
        policy = self._first_draws(ahead)
        self._beginning.end_replay()
        for _ in range(ahead):
            self._submit(0)
        settings = Settings(
            workers=threads,
            on_error=loader.on_error,
            max_error_rate=loader.max_error_rate,
            keep_every_step=policy.keep_every_step,
            output=Pinning(loader.pin_memory, translated=True),
        )
        submitted, dataset = self._submitted, self._dataset
        self._run(settings, lambda run: TranslatedFeed(submitted, dataset, policy, run))

    def next_blocking(self) -> Any:
        if self._abandoned:
            return END
        if not self._started:
            self._start()
        return super().next_blocking()

    async def next(self) -> Any:
        if self._abandoned:
            return END
        if not self._started:
            self._start()
        return await super().next()

    def _submit(self, worker: int) -> Task | None:
        if task := super()._submit(worker):
            self._pending.append(task)
        return task

    def taken(self, batch: Batch) -> None:
        self._submit(0)
        self._advance(self._pending.pop(0))

    def _failed(self, error: Exception, replaying: int) -> None:
        """Scripts catch what Pillow raises."""
        if isinstance(error, SampleError) and isinstance(cause := error.__cause__, Exception):
            cause.add_note(f"It is sample {error.index}: {error.key}")
            error.__cause__, error = None, cause
        super()._failed(error, replaying)

    def stop(self) -> None:
        super().stop() if self._started else self.on_stop()

    async def wait_closed(self) -> None:
        if self._started:
            await super().wait_closed()
