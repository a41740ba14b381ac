"""An iteration whose batches are made in worker processes."""

import torch

from aioloader.integrations.torch import generators
from aioloader.integrations.torch.beginning import Beginning
from aioloader.integrations.torch.child import Setup
from aioloader.integrations.torch.epochs.engine import EngineEpoch
from aioloader.integrations.torch.feeds import WorkerFeed
from aioloader.integrations.torch.fetching import Task
from aioloader.integrations.torch.order import Loader
from aioloader.integrations.torch.output import Pinning
from aioloader.integrations.torch.workers import Workers
from aioloader.sampling.seeds import global_seed
from aioloader.stages.item import Batch
from aioloader.stages.settings import Settings


class WorkerEpoch(EngineEpoch):
    def __init__(self, loader: Loader, beginning: Beginning, reads_ahead: bool) -> None:
        super().__init__(loader, beginning, reads_ahead)
        count, ahead = loader.num_workers, loader.num_workers * loader.prefetch_factor
        self._workers = workers = self._start_workers()
        try:
            policy, place = self._first_draws(ahead), self._place
            beginning.end_replay()
            self._place = place._replace(generators=place.generators or (None,) * count)
            has_epochs = beginning.seeds and loader.persistent_workers
            mixed_in = global_seed(*beginning.seeds) if has_epochs else None
            workers.begin(policy, place.first_generators or self._place.generators, mixed_in)
            for turn in range(ahead):
                self._submit((place.batches - self._to_replay + turn) % count)
            settings = Settings(
                workers=1,
                prefetch=ahead,
                memory_limit=2**62,  # prefetch_factor is the limit
                ordered=loader.in_order,
                output=Pinning(loader.pin_memory, translated=False),
            )
        except BaseException:
            workers.close()
            raise
        submitted, replies = self._submitted, workers.replies
        self._run(settings, lambda run: WorkerFeed(submitted, replies, run, count))

    def _start_workers(self) -> Workers:
        loader, base_seed = self._loader, self._place.base_seed
        assert base_seed is not None
        kept: Workers | None = loader._iterator
        if kept is not None and kept.usable and self._place.keeps_workers:
            return kept
        if kept is not None:
            kept.close()
        setup = Setup(self._fetcher(), loader.worker_init_fn, base_seed, loader.num_workers)
        workers = Workers(loader.multiprocessing_context or torch.multiprocessing, setup)
        loader._iterator = workers if loader.persistent_workers else None
        return workers

    def _submit(self, worker: int) -> Task | None:
        if task := super()._submit(worker):
            self._workers.send(worker, task)
        return task

    def taken(self, batch: Batch) -> None:
        task, worker, states = batch.mark
        self._submit(worker)
        self._submitted.answered += 1
        if self._to_replay:
            self._to_replay -= 1
        else:
            self._advance(task)
        self._note_generators({worker: states})

    def finished(self) -> None:
        self._note_generators(self._submitted.ended)

    def _note_generators(self, latest: dict[int, generators.Globals | None]) -> None:
        if self._place.seed is not None:
            return
        known = enumerate(self._place.generators)
        states = tuple(latest.get(worker) or earlier for worker, earlier in known)
        self._place = self._place._replace(generators=states)

    def stopped(self) -> None:
        if not self._loader.persistent_workers:
            self._workers.close()
        super().stopped()
