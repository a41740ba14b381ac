"""One iteration over a dataset: a task on its loop, and one on the background loop."""

from collections.abc import Callable

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.datasets.locality import Sweep
from aioloader.datasets.readers import fetch_loop, open_for_reading
from aioloader.pipeline.engine import Shared
from aioloader.pipeline.indexed.engines import make_engine
from aioloader.pipeline.run import Run
from aioloader.runtime import loops
from aioloader.runtime.loops import Loop
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.plan import Plan


class DatasetRun(Run):
    def __init__(
        self,
        dataset: Dataset,
        make_plan: Callable[[int], tuple[Plan, Sweep | None]],
        shared: Shared,
        callers_loop: Loop,
        holder: object,
    ) -> None:
        self._sources = dataset._distinct_sources()
        super().__init__(shared, fetch_loop(self._sources, callers_loop))
        self._dataset = dataset
        self._make_plan = make_plan
        self._callers_loop = callers_loop
        self._holder = holder
        self.dataset_size: int | None = None
        """Known once there is a plan."""
        self._tasks.start(self.fetch_loop, self._fetch)

    @property
    def started(self) -> bool:
        return self.dataset_size is not None

    def describe_wait(self) -> str:
        return (
            "a block of the data, or the sampler"
            if self.started
            else "the dataset to open, or the sampler to start"
        )

    async def _fetch(self) -> None:
        shared = self.shared
        # The loader's hold lasts across epochs. This run's lasts until its fetches end.
        holders, timed = (self, self._holder), shared.settings.timeout is not None
        try:
            readers = await open_for_reading(
                self._dataset, holders, self._callers_loop, shared.readers, shared.decoding, timed
            )
            size = len(self._dataset)
            plan, sweep = await shared_pool.run(self._make_plan, size)  # a sampler may block
            self.dataset_size = size
            engine = make_engine(self._dataset, plan, sweep, readers, shared)
            self.engine = None if self._tasks.cancelled else engine
            self._tasks.start(loops.background.loop, engine.process)
            await engine.fetch()
        finally:
            shared.readers.close()
            for source in self._sources:
                guards.lifecycle(source).release_soon(self)
