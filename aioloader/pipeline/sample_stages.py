"""Decode and transform: the stages that work sample by sample, and the routing between them."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from operator import attrgetter
from time import perf_counter

import numpy as np

from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.stages import PoolStage
from aioloader.pipeline.work import Item, Settings
from aioloader.runtime.meters import Meters
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.turns import Turns
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sample import bytes_behind_views, measure
from aioloader.sampling.seeds import global_seed, sample_generator
from aioloader.transforms.base import Rng
from aioloader.transforms.chain import Progress
from aioloader.transforms.tail import finish_sample

_CHUNK_SECONDS = 0.025


class SampleStages:
    """A sample visits only the stages that have something to do to it."""

    def __init__(
        self,
        seeds: tuple[int, int],
        settings: Settings,
        pool: ThreadPool,
        read_ahead: ReadAhead,
        meters: Meters,
        on_finished: Callable[[list[Item]], None],
    ) -> None:
        self._seeds = seeds
        self._fuse_into_collate = settings.collate_fn is None
        self._read_ahead = read_ahead
        self._on_finished = on_finished
        self._meters = meters.stages
        self._decodes_held_back = 0
        self._processes = settings.process_session()
        stage = functools.partial(
            PoolStage[Item],
            age=attrgetter("batch.number"),
            pool=pool,
            workers=settings.workers,
            chunk_seconds=_CHUNK_SECONDS,
            urgent=lambda: not read_ahead.batches_delivered,
        )
        # Later stages go first, which finishes batches instead of starting more.
        decode, transform = meters.stages["decode"], meters.stages["transform"]
        self.decode = stage(self._decode, self._after_decode, decode, priority=2, turns=Turns())
        self.transform = stage(self._transform, self._after_transform, transform, priority=1)

    async def route(self, items: list[Item]) -> None:
        """Send fetched or decoded samples to whatever they need next."""
        to_decode, to_transform, finished = [], [], []
        for item in items:
            if item.error is not None or item.stage == "transform":  # by `_finish_large`
                finished.append(item)
            elif item.encoded:
                item.stage = "decode"
                to_decode.append(item)
            elif item.route.chain.steps and self._needs_transform(item):
                item.stage = "transform"
                to_transform.append(item)
            else:
                finished.append(item)
        self._finish(finished)
        if to_decode:
            await self.decode.put(to_decode)
        if to_transform:
            await self.transform.put(to_transform)

    def _needs_transform(self, item: Item) -> bool:
        chain = item.route.chain
        if item.steps_done < chain.tail_start:
            return True
        if chain.tail is not None and self._fuse_into_collate:
            item.kernels = chain.tail.kernels_for(item.value)
        return chain.tail is not None and item.kernels is None

    async def _after_decode(self, items: list[Item]) -> None:
        for item in items:
            self._read_ahead.staged(item)
        self._hold_decode(+1)
        await self.route(items)
        self._hold_decode(-1)

    def _hold_decode(self, change: int) -> None:
        self._decodes_held_back += change
        self._meters["decode"].held_back.set(self._decodes_held_back > 0)

    async def _after_transform(self, items: list[Item]) -> None:
        self._finish(items)

    def _finish(self, items: list[Item]) -> None:
        if items:
            self._read_ahead.park(items)
            self._on_finished(items)

    def _rng(self, item: Item) -> Rng:
        if item.rng is None and item.route.chain.random:
            item.rng = sample_generator(*self._seeds, item.position)
        return item.rng

    def _decode(self, items: list[Item]) -> Iterator[None]:
        budget = self._read_ahead.decoding
        needs = [(item, item.route.chain.decode_nbytes(item.value)) for item in items]
        if small := [item for item, need in needs if not budget.is_large(need)]:
            yield from self._decode_all(small)
        for item, need in needs:
            if budget.is_large(need):
                yield budget.run(need, functools.partial(self._finish_large, item))

    def _finish_large(self, item: Item) -> None:
        """It is transformed at once, so that it never waits in a queue at its full size."""
        deque(self._decode_all([item]), maxlen=0)
        if item.error is None and self._needs_transform(item):
            item.stage = "transform"
            deque(self._transform([item]), maxlen=0)

    def _decode_all(self, items: list[Item]) -> Iterator[None]:
        started = perf_counter()
        planned = []
        for item in items:
            item.encoded = False
            try:
                planned.append((item, item.route.chain.plan_decode(item.value, self._rng(item))))
            except Exception as error:
                item.fail(error)
        for item, decode in planned:
            try:
                item.value, item.steps_done = decode()
            except Exception as error:
                item.fail(error)
            yield
        self._measure(items, "decode", started)

    def _transform(self, items: list[Item]) -> Iterator[None]:
        started = perf_counter()
        (self._run_in_processes if self._processes else self._run_batched_steps)(items)
        for item in [item for item in items if item.error is None]:
            try:
                chain = item.route.chain
                sample, kernels = chain.transform(item.value, self._rng(item), item.steps_done)
                if kernels and not self._fuse_into_collate:
                    sample, kernels = finish_sample(sample, kernels, np.empty), None
                item.value, item.kernels = sample, kernels
            except USER_ERRORS as error:
                item.fail(error)
            yield
        self._measure(items, "transform", started)

    def _run_batched_steps(self, items: list[Item]) -> None:
        due = [item for item in items if item.steps_done < item.route.chain.batched_end]
        for chain in {item.route.chain for item in due}:
            theirs = [item for item in due if item.route.chain is chain]
            chunk = [Progress(item.value, self._rng(item), item.steps_done) for item in theirs]
            for item, result in zip(theirs, chain.advance(chunk), strict=True):
                item.value, item.steps_done = result, chain.batched_end
                if isinstance(result, Exception):
                    item.fail(result)

    def _run_in_processes(self, items: list[Item]) -> None:
        """All but the trailing steps, which collate does better."""
        assert self._processes is not None
        due = [item for item in items if item.steps_done < item.route.chain.tail_start]
        for chain in {item.route.chain for item in due}:
            theirs = [item for item in due if item.route.chain is chain]
            calls = [
                (
                    global_seed(*self._seeds, item.position),
                    (item.value, self._rng(item), item.steps_done),
                )
                for item in theirs
            ]
            results = self._processes.map(
                chain, chain.until_tail, calls, lambda: self.transform.stopped
            )
            for item, result in zip(theirs, results, strict=True):
                item.value, item.steps_done = result, chain.tail_start
                if isinstance(result, Exception):
                    item.fail(result)

    def _measure(self, items: list[Item], stage: str, started: float) -> None:
        for item in items:
            try:
                item.size, _ = measure(item.value)
                if item.size < item.peak and stage == "transform":
                    item.size = max(item.size, min(item.peak, bytes_behind_views(item.value)))
            except Exception as error:  # as after fetch
                item.fail(error)
        self._meters[stage].add(len(items), perf_counter() - started)
