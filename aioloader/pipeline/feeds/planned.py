"""The plan's steps as numbered batches."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.locality import Prefetch
from aioloader.datasets.blocks.prefetch import prefetch_blocks
from aioloader.runtime.threads import shared_pool
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.user_errors import USER_ERRORS, as_failure
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Plan, Step
from aioloader.stages.item import Batch

_CHUNK_SECONDS = 0.002
_MOST_STEPS_AHEAD = 64


class PlannedBatches:
    """A plan's batches, one after another. `on_end` gets their count, and any error of the sampler.

    A user's sampler may be slow, or read the dataset. So its steps are drawn ahead on a thread,
    while our own are computed as they are asked for.
    """

    def __init__(
        self,
        dataset: Dataset,
        plan: Plan,
        prefetch: Prefetch | None,
        progress: Watch,
        on_end: Callable[[int, Exception | None], None],
    ) -> None:
        self._dataset, self.plan, self._prefetch, self._progress = dataset, plan, prefetch, progress
        self._steps = _then_the_end(plan.steps)
        self._pumped = plan.order.runs_users_code
        self._drawn: deque[Step | Exception | None] = deque()
        self._taken = Watch()
        self._on_end = on_end
        self.count = 0
        self.position = plan.start
        self.exhausted = False

    @property
    def available(self) -> bool:
        return not self.exhausted and (bool(self._drawn) or not self._pumped)

    def next(self) -> Batch | None:
        if not self.available:
            return None
        step = self._drawn.popleft() if self._pumped else next(self._steps)
        self.position = step.end if isinstance(step, Step) else self.position
        self._taken.notify()
        if not isinstance(step, Step):
            self.exhausted = True
            self._on_end(self.count, step)
            return None
        self.count += 1
        return Batch(step, self.count - 1, tried=len(step.indices))

    def clear(self) -> None:
        if self._prefetch is not None and not self._prefetch.lasting:
            self._prefetch.recent.clear()

    async def _reached(self, position: int) -> int:
        await self._taken.until(lambda: self.position >= position)
        return self.position

    async def read_ahead(self) -> None:
        """The blocks of a computed order, or the steps of a user's sampler."""
        if self._prefetch is not None:
            await prefetch_blocks(self._dataset, self.plan, self._prefetch, self._reached)
        sizer = ChunkSizer(_CHUNK_SECONDS, _MOST_STEPS_AHEAD)
        while self._pumped and await shared_pool.run(self._draw, sizer):
            self._progress.notify()
            await self._taken.until(lambda: len(self._drawn) <= sizer.size)

    def _draw(self, sizer: ChunkSizer) -> bool:
        started = perf_counter()
        steps = list(itertools.islice(self._steps, sizer.size))
        sizer.record(sizer.size, perf_counter() - started)
        self._drawn.extend(steps)
        return bool(steps)


def _then_the_end(steps: Iterator[Step]) -> Iterator[Step | Exception | None]:
    try:
        yield from steps
    except USER_ERRORS as error:
        yield as_failure(error)
    else:
        yield None
