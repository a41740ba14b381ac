"""`DataLoader`: options into a plan and a pipeline."""

import asyncio
import dataclasses
import functools
import itertools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

from aioloader import arguments
from aioloader.datasets import guards
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset
from aioloader.errors import SampleError
from aioloader.pipeline.delivery import END, Delivery
from aioloader.pipeline.engine import Shared
from aioloader.pipeline.failures import FAILURES_KEPT, FailureLog
from aioloader.pipeline.iterators import AsyncBatches, BlockingBatches
from aioloader.pipeline.listeners import EpochListener, Listener, ProgressListener
from aioloader.pipeline.run import Run
from aioloader.pipeline.stats import Stats, summarise
from aioloader.pipeline.work import Settings
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.loops import Loop
from aioloader.sampling.cursor import Cursor, Place
from aioloader.sampling.plan import Dealer, Plan, Planner
from aioloader.sampling.ranks import count_local_ranks, resolve_ranks
from aioloader.sampling.state import State
from aioloader.transforms.base import plain_function


class DataLoader:
    """Batches from a dataset, through `async for` or `for`. docs/loader.md explains each option.

    Each iteration is the next epoch. `break`, an error, cancellation or dropping the iterator
    stops its work, and a cancelled `anext` loses no batch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        *,
        shuffle: bool | Literal["full"] = False,
        seed: int = 0,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
        num_workers: int | None = None,
        concurrency: int | None = None,
        prefetch: int = 2,
        memory_limit: int | str = "1GiB",
        ordered: bool = True,
        timeout: float | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_error_rate: float = 0.5,
        rank: int | Literal["auto"] | None = None,
        world_size: int | None = None,
        even: bool = True,
        progress: bool = False,
    ) -> None:
        self._given = dataset
        self._dataset = _checked_dataset(dataset)
        rank, world_size = resolve_ranks(
            rank, world_size, sampler if batch_sampler is None else batch_sampler
        )
        dealer = Dealer(
            arguments.integer("batch_size", batch_size, minimum=1),
            rank,
            world_size,
            arguments.flag("even", even),
            arguments.flag("drop_last", drop_last),
        )
        self._planner = Planner.from_options(dealer, seed, shuffle, sampler, batch_sampler)
        if num_workers is None:
            num_workers = usable_cores(count_local_ranks())
        self._settings = Settings(
            workers=max(1, arguments.integer("num_workers", num_workers, minimum=0)),
            concurrency=_optional(arguments.integer, "concurrency", concurrency, 1),
            prefetch=arguments.integer("prefetch", prefetch, minimum=1),
            memory_limit=arguments.byte_size("memory_limit", memory_limit),
            timeout=_optional(arguments.positive, "timeout", timeout),
            ordered=arguments.flag("ordered", ordered),
            keep_batches_together=batch_sampler is not None,
            on_error=arguments.choice("on_error", on_error, ("raise", "skip", "replace")),
            max_error_rate=arguments.fraction("max_error_rate", max_error_rate),
            keep_every_step=even and world_size > 1,
            collate_fn=_optional(plain_function, "collate_fn", collate_fn),
            batch_transform=_optional(plain_function, "batch_transform", batch_transform),
        )
        self._progress = arguments.flag("progress", progress)
        self._cursor = Cursor()
        self._loaded: State | None = None
        self._failures: deque[SampleError] = deque(maxlen=FAILURES_KEPT)
        self._buffers = BufferPool()
        self._delivery: Delivery | None = None
        self._runs: list[Run] = []
        self._warned_of_break = False
        self._holder = object()
        weakref.finalize(self, _release_soon, self._dataset, self._holder)

    @property
    def dataset(self) -> Any:
        """The dataset, as it was given."""
        return self._given

    @property
    def dataset_size(self) -> int:
        return len(self._dataset)

    def __len__(self) -> int:
        """This rank's planned steps in a whole epoch."""
        return self._planner.count_steps(self.dataset_size)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. After `break`, of the batch that a resume would give."""
        return self._cursor.place.next_batch().epoch

    @property
    def step(self) -> int:
        """The step of that batch within its epoch."""
        return -(-self._cursor.place.next_batch().position // self._planner.dealer.span)

    @property
    def failures(self) -> list[SampleError]:
        """The latest 100 failures, oldest first."""
        return list(self._failures)

    def stats(self) -> Stats:
        """Where the current or latest iteration's time went."""
        return summarise(self._delivery.meters if self._delivery else None, self._settings)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch, from its start or from a loaded state within it."""
        self._cursor.set_epoch(arguments.integer("epoch", epoch, minimum=0))

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-safe record of the place after the last batch that was handed over."""
        self._require_order("saved")
        size = self._known_size()
        if size is None and self._delivery is not None:
            size = self._delivery.run.dataset_size
        if size is None and self._loaded is not None:
            size = self._loaded.dataset_size
        order = self._planner.describe_order()
        return State(self._planner.seed, order, size, self._cursor.place).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`. This ends an iteration in progress."""
        self._require_order("resumed")
        loaded = State.from_dict(state)
        loaded.check_order(self._planner.seed, self._planner.describe_order())
        if (size := self._known_size()) is not None:
            loaded.check_size(size)
        self._end_iteration()
        self._loaded = loaded
        self._cursor.load(loaded.place)

    def __aiter__(self) -> AsyncBatches:
        return AsyncBatches(self._begin_epoch)

    def __iter__(self) -> BlockingBatches:
        loop = functools.partial(self._dataset._loop_for_blocking_call, "`for`", "`async for`")
        return BlockingBatches(self._begin_epoch, loop)

    async def fetch_batch(self, index: int) -> Any:
        """Batch `index` of the current epoch. The loader's place doesn't move."""
        index = arguments.integer("index", index)
        if index < 0:
            await self._hold_dataset()
            index = arguments.position(index, len(self))
        place = Place(self.epoch, index * self._planner.dealer.span)
        delivery = self._begin_one_batch(place, asyncio.get_running_loop())
        try:
            return self._one_batch(await delivery.next(), index)
        finally:
            delivery.stop()

    def peek(self) -> Any:
        """The batch at `epoch` and `step`. It blocks, and the loader's place doesn't move."""
        instead = "`await loader.fetch_batch(loader.step)` or `async for`"
        loop = self._dataset._loop_for_blocking_call("peek()", instead)
        delivery = self._begin_one_batch(self._cursor.place.next_batch(), loop)
        try:
            return self._one_batch(delivery.next_blocking(), self.step)
        finally:
            delivery.stop()

    async def aclose(self) -> None:
        """Stop all work, wait for it to end, and let the dataset close. The loader stays usable."""
        self._end_iteration()
        for run in self._runs:
            run.stop()
        for run in self._runs:
            await run.wait_until_idle()
        self._runs = []
        self._buffers.clear()
        for source in self._dataset._distinct_sources():
            await guards.lifecycle(source).release(self._holder)

    async def __aenter__(self) -> Self:
        try:
            await self._hold_dataset()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _hold_dataset(self) -> None:
        for source in self._dataset._distinct_sources():
            await guards.hold(source, self._holder, asyncio.get_running_loop())

    def _known_size(self) -> int | None:
        """None while the length may still depend on a user's `open`."""
        known = all(source._knows_its_length() for source in self._dataset._distinct_sources())
        return self.dataset_size if known else None

    def _require_order(self, verb: str) -> None:
        if not self._settings.ordered:
            raise ValueError(f"with ordered=False, batches depend on timing and can't be {verb}")

    def _end_iteration(self) -> None:
        if self._delivery is not None:
            self._delivery.stop()

    def _begin_epoch(self, callers_loop: Loop) -> Delivery:
        self._end_iteration()
        self._warn_of_break()
        place = self._cursor.begin()
        listener = EpochListener(self._cursor, place.epoch)
        if self._progress:
            count = functools.partial(_steps_if_known, self._planner, self._dataset)
            listener = ProgressListener(self._cursor, place.epoch, self.step, count)
        plan = functools.partial(_plan, self._planner, self._loaded, place, None)
        failures = FailureLog(self._settings.max_error_rate, self._failures, place.position > 0)
        self._delivery = self._begin(plan, self._settings, failures, listener, callers_loop)
        return self._delivery

    def _warn_of_break(self) -> None:
        broke_off = not (self._cursor.untouched or self._cursor.place.finished)
        if broke_off and self._planner.dealer.world_size > 1 and not self._warned_of_break:
            self._warned_of_break = True
            warnings.warn(
                "The last epoch was left unfinished, and this iteration starts the next. Every "
                "rank must break alike, or their epochs will differ. set_epoch() is explicit.",
                stacklevel=5,
            )

    def _begin_one_batch(self, place: Place, callers_loop: Loop) -> Delivery:
        plan = functools.partial(_plan, self._planner, self._loaded, place, 1)
        settings = dataclasses.replace(self._settings, ordered=True)
        failures = FailureLog(1.0, deque(maxlen=1), resumed=False)
        return self._begin(plan, settings, failures, Listener(), callers_loop)

    def _begin(
        self,
        plan: Callable[[int], Plan],
        settings: Settings,
        failures: FailureLog,
        listener: Listener,
        callers_loop: Loop,
    ) -> Delivery:
        shared = Shared(settings, self._buffers)
        run = Run(self._dataset, plan, shared, callers_loop, self._holder)
        self._runs = [*(earlier for earlier in self._runs if not earlier.idle), run]
        return Delivery(run, shared, failures, listener)

    def _one_batch(self, batch: Any, index: int) -> Any:
        if batch is END:
            steps = _steps_if_known(self._planner, self._dataset)
            raise IndexError(f"batch {index} is out of range for an epoch of {steps} steps")
        return batch


def _optional(check: Callable[..., Any], name: str, value: Any, *limits: Any) -> Any:
    return None if value is None else check(name, value, *limits)


def _checked_dataset(given: Any) -> Dataset:
    dataset = as_dataset(given)
    for source in dataset._distinct_sources():
        source._require_fetch()
        if type(source).__len__ is Dataset.__len__:
            raise TypeError(f"{type(source).__name__} must define __len__")
        _optional(arguments.integer, "max_concurrency", source.max_concurrency, 1)
    return dataset


def _plan(
    planner: Planner, loaded: State | None, place: Place, steps: int | None, dataset_size: int
) -> Plan:
    if loaded is not None and place in (loaded.place, loaded.place.next_batch()):
        loaded.check_size(dataset_size)
    plan = planner.plan(dataset_size, place.epoch, place.position)
    return plan._replace(steps=itertools.islice(plan.steps, 0 if place.finished else steps))


def _steps_if_known(planner: Planner, dataset: Dataset) -> int | None:
    try:
        return planner.count_steps(len(dataset))
    except TypeError:  # a sampler without a length
        return None


def _release_soon(dataset: Dataset, holder: object) -> None:
    for source in dataset._distinct_sources():
        guards.lifecycle(source).release_soon(holder)
