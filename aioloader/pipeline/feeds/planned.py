"""What the feeds of datasets share: the plan's steps as numbered batches."""

from collections import deque
from time import perf_counter

from aioloader.datasets.blocks.prefetch import prefetch_blocks
from aioloader.datasets.reading import Reading
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.outbox import Outbox
from aioloader.runtime.threads import shared_pool
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.user_errors import USER_ERRORS, as_failure
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Plan, Step
from aioloader.stages.item import Batch
from aioloader.stages.resources import Resources

_CHUNK_SECONDS = 0.002
_MOST_STEPS_AHEAD = 64


class PlannedFeed(Feed):
    """Follows a plan, and tells the outbox where it ends, or with which error of the sampler.

    A user's sampler may be slow, or read the dataset. So its steps are drawn ahead on a thread,
    while our own are computed as they are asked for.
    """

    def __init__(self, plan: Plan, reading: Reading, resources: Resources, outbox: Outbox) -> None:
        self._plan, self._reading, self._resources, self._outbox = plan, reading, resources, outbox
        self._budget, self._meter = resources.budget, resources.meters.stages["fetch"]
        self._policy = ErrorPolicy(resources.settings, plan)
        self.seeds, self.caps = (plan.seed, plan.epoch), reading.caps
        self._pumped = plan.order.runs_users_code
        self._drawn: deque[Step | Exception | None] = deque()
        self._taken = Watch()
        self._planned, self._position = 0, plan.start
        self._exhausted = False

    @property
    def _has_steps(self) -> bool:
        return not self._exhausted and (bool(self._drawn) or not self._pumped)

    def _next_batches(self, most: int) -> list[Batch]:
        """As many as there are steps for now."""
        if not (self._pumped or self._exhausted):
            self._draw(most)
        batches = []
        for _ in range(min(most, len(self._drawn))):
            if isinstance(step := self._drawn.popleft(), Step):
                batches.append(Batch(step, self._planned, tried=len(step.indices)))
                self._planned, self._position = self._planned + 1, step.end
            else:
                self._exhausted = True
                self._outbox.end_after(self._planned, step)
        self._taken.notify()
        return batches

    def _draw(self, count: int) -> bool:
        """After the last step comes None, or the sampler's error. Gives whether more may follow."""
        try:
            for _ in range(count):
                self._drawn.append(next(self._plan.steps))
        except USER_ERRORS as error:
            self._drawn.append(None if isinstance(error, StopIteration) else as_failure(error))
            return False
        return True

    def clear(self) -> None:
        if (prefetch := self._reading.prefetch) is not None and not prefetch.lasting:
            prefetch.recent.clear()

    async def _reached(self, position: int) -> int:
        await self._taken.until(lambda: self._position >= position)
        return self._position

    async def read_ahead(self) -> None:
        """The blocks of a computed order, or the steps of a user's sampler."""
        if (prefetch := self._reading.prefetch) is not None:
            await prefetch_blocks(self._reading.dataset, self._plan, prefetch, self._reached)
        sizer, more = ChunkSizer(_CHUNK_SECONDS, _MOST_STEPS_AHEAD), self._pumped

        def draw_chunk() -> bool:
            started = perf_counter()
            more = self._draw(sizer.size)
            sizer.record(sizer.size, perf_counter() - started)
            return more

        while more:
            more = await shared_pool.run(draw_chunk)
            self._resources.progress.notify()
            await self._taken.until(lambda: len(self._drawn) <= sizer.size)
