"""Decoding samples and putting them through their chains, for every part that has to."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.meters import Meters
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sample import bytes_behind_views
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.item import NO_STEPS, Item
from aioloader.transforms.base import Rng
from aioloader.transforms.chain import Chain, Progress
from aioloader.transforms.plans import Place, Plan, attempt_jobs, on_its_own
from aioloader.transforms.tail import finish_sample

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import Session


def _plan_decode(item: Item, rng: Rng, place: Place | None) -> Plan:
    return item.chain.plan_decode(item.value, rng, place)


def _plan_head(item: Item, rng: Rng, place: Place | None) -> Plan | None:
    return item.chain.plan_head(item.value, rng, item.steps_done, place)


@dataclass(slots=True)
class Finisher:
    """The one driver of `Chain`. Its calls block, and leave a value or an error on each item."""

    rng_for: Callable[[Item], Rng] = lambda _: None
    decoding: DecodeBudget | None = None
    processes: "Session | None" = None
    global_seed_for: Callable[[Item], int] = lambda _: 0
    """For the global generators of a worker process."""
    abandoned: Callable[[], bool] = lambda: False
    leaves_tail: bool = False
    """Trailing arithmetic is left on the item as kernels, for collate."""
    meters: Meters | None = None
    place_for: Callable[[Item], Place | None] = lambda _: on_its_own
    """Where a fused pass is to write a finished image. With None, it stops before the tail."""

    def sort(self, items: list[Item]) -> tuple[list[Item], list[Item], list[Item]]:
        """Those that need decoding next, those that need transforming, and the finished."""
        encoded, untransformed, finished = [], [], []
        for item in items:
            if item.error is not None:
                finished.append(item)
            elif item.encoded:
                item.stage = "decode"
                encoded.append(item)
            elif item.chain.steps and self._needs_transform(item):
                item.stage = "transform"
                untransformed.append(item)
            else:
                finished.append(item)
        return encoded, untransformed, finished

    def _needs_transform(self, item: Item) -> bool:
        """For a decoded item. Where collate can do all that is left, it notes the kernels."""
        chain = item.chain
        if item.steps_done < chain.tail_start:
            return True
        if item.steps_done == len(chain.steps):
            return False
        if chain.tail is not None and self.leaves_tail:
            item.kernels = chain.tail.kernels_for(item.value)
        return item.kernels is None

    def finish(self, items: Sequence[Item]) -> None:
        """Decode and transform in one go. The items are then as if they had no chain."""
        due = [item for item in items if item.unfinished]
        together = self.processes is not None or any(item.chain.batched_end for item in due)
        for some in [due] if together else [[item] for item in due]:  # only one is held decoded
            if not self.abandoned():
                deque(self.decode(self.sort(some)[0]), maxlen=0)
                deque(self.transform(self.sort(some)[1]), maxlen=0)
        for item in due:
            item.chain, item.steps_done, item.rng = NO_STEPS, 0, None
            item.stage = item.stage if item.error else "fetch"

    def decode(self, items: list[Item]) -> Iterator[None]:
        small = items
        if (budget := self.decoding) is not None:
            needs = [(item, item.chain.decode_nbytes(item.value)) for item in items]
            small = [item for item, need in needs if not budget.is_large(need)]
            for item, need in needs if len(small) < len(items) else ():
                if budget.is_large(need):
                    yield budget.run(need, functools.partial(self._finish_large, item))
        if small:
            yield from self._decode(small)

    def _finish_large(self, item: Item) -> None:
        """It is transformed at once, so that it never waits in a queue at its full size."""
        deque(self._decode([item]), maxlen=0)
        deque(self.transform(self.sort([item])[1]), maxlen=0)

    def _decode(self, items: list[Item]) -> Iterator[None]:
        started = perf_counter()
        for item in items:
            item.encoded = False
        yield from self._carry_out(items, _plan_decode)
        self._measure(items, "decode", started)

    def _carry_out(
        self, items: list[Item], make_plan: Callable[[Item, Rng, Place | None], Plan | None]
    ) -> Iterator[None]:
        planned, plans = [], []
        for item in items:
            try:
                if plan := make_plan(item, self._rng(item), self.place_for(item)):
                    planned.append(item)
                    plans.append(plan)
            except USER_ERRORS as error:
                item.fail(error)
        for item, plan, was_done in zip(planned, plans, attempt_jobs(plans), strict=True):
            try:
                item.value, item.steps_done = plan.finish(was_done)
            except USER_ERRORS as error:
                item.fail(error)
            yield

    def transform(self, items: list[Item]) -> Iterator[None]:
        started = perf_counter()
        for chain in {item.chain for item in items}:
            theirs = [item for item in items if item.chain is chain]
            yield from self._carry_out(theirs if chain.head else [], _plan_head)
            self._advance_together(chain, [item for item in theirs if item.error is None])
        for item in [i for i in items if i.error is None and i.steps_done < len(i.chain.steps)]:
            try:
                chain = item.chain
                sample, kernels = chain.transform(item.value, self._rng(item), item.steps_done)
                if chain.tail is not None and kernels is None:
                    count_fallback("fused arithmetic")
                if kernels and not self.leaves_tail:
                    sample, kernels = finish_sample(sample, kernels, np.empty), None
                item.value, item.kernels, item.steps_done = sample, kernels, len(chain.steps)
            except USER_ERRORS as error:
                item.fail(error)
            yield
        self._measure(items, "transform", started)

    def _advance_together(self, chain: Chain, items: list[Item]) -> None:
        """The steps that take a whole chunk: batched ones or, in a process, all but the tail."""
        end = chain.batched_end if self.processes is None else chain.tail_start
        if not (due := [item for item in items if item.steps_done < end]):
            return
        chunk = [Progress(item.value, self._rng(item), item.steps_done) for item in due]
        if self.processes is None:
            results = chain.advance(chunk)
        else:
            calls = list(zip(map(self.global_seed_for, due), map(tuple, chunk), strict=True))
            results = self.processes.map(chain, chain.until_tail, calls, self.abandoned)
        for item, result in zip(due, results, strict=True):
            item.steps_done = end
            item.fill(result)

    def _rng(self, item: Item) -> Rng:
        if item.rng is None and item.chain.random:
            item.rng = self.rng_for(item)
        return item.rng

    def _measure(self, items: list[Item], stage: str, started: float) -> None:
        if self.meters is None or not items:
            return
        for item in items:
            item.measure()
            item.encoded = False  # or it would go back to decode, and the queues form a circle
            if item.size < item.peak and stage == "transform" and not item.canvases:
                item.size = max(item.size, min(item.peak, bytes_behind_views(item.value)))
        self.meters.stages[stage].add(len(items), perf_counter() - started)
