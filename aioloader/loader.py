"""`DataLoader`: its options and its public methods."""

import functools
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from aioloader import arguments, trainers
from aioloader.datasets.adapter import as_dataset
from aioloader.errors import SampleError
from aioloader.iterations import Iterations
from aioloader.outputs.choice import choose_output
from aioloader.pipeline.delivery import END, Delivery
from aioloader.pipeline.epochs.base import Epochs
from aioloader.pipeline.epochs.dataset import DatasetEpochs
from aioloader.pipeline.epochs.stream import StreamEpochs
from aioloader.pipeline.iterators import AsyncBatches, BlockingBatches
from aioloader.pipeline.stats import Stats
from aioloader.runtime import edge
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.loops import Loop
from aioloader.runtime.numa import choose_node
from aioloader.sampling.cursor import next_batch
from aioloader.sampling.late_ranks import LateRanks
from aioloader.sampling.plan import Dealer, Planner
from aioloader.sampling.ranks import (
    count_local_ranks,
    find_local_rank,
    resolve_ranks,
)
from aioloader.stages.settings import Settings
from aioloader.streams.stream import Stream
from aioloader.transforms.base import batch_function, plain_function

_NOTHING_TO_LIMIT = (
    "rate_limit is for your own get and the steps of a stream, and this loader calls none. To "
    'spare a server that built-in storage reads, pass storage_options={"per_host": n}.'
)


class DataLoader:
    """Batches from a dataset or a stream, through `async for` or `for`.

    Each iteration is the next epoch. `break`, an error, cancellation or dropping the iterator
    stops its work, and a cancelled `anext` loses no batch.

    Args:
        dataset: A `Dataset`, a `Stream`, or anything with `__len__` and `__getitem__`.
        batch_size: The samples in a batch, on each rank.
        shuffle: "full" is a new permutation in each epoch, and "blocks" suits data that is read
            a block at a time. True picks one of the two. For a stream, use `Stream.shuffle`.
        seed: Decides the order and every random draw.
        drop_last: Leave out a last step that is short.
        sampler: The indices of an epoch, over all ranks, in place of `shuffle`.
        batch_sampler: The same as lists, one for each batch, in place of `batch_size` too.
        collate_fn: `fn(samples)` or `fn(samples, rng)` makes a batch, in place of the default.
        batch_transform: `fn(batch)` or `fn(batch, rng)`, run after collation. It may be async.
        num_workers: Threads that decode, transform and collate. By default, the usable cores.
        concurrency: Fetches in flight. By default it is tuned as the loader runs.
        prefetch: Finished batches to hold ready.
        memory_limit: The bytes that may be read ahead, as a number or as text.
        executor: "process" runs your own Python in worker processes, out of the GIL's way.
        ordered: False fills batches as samples finish, and gives up determinism and resume.
        timeout: The seconds that one fetch may take.
        retries: How often to call your own `get`, a stream's step or an async `batch_transform`
            again after it has failed. Built-in storage has retries of its own, and ignores this.
        rate_limit: The most calls a second of each of those functions.
        max_wait: For a stream, the seconds after which a short batch is handed over.
        on_error: Whether a sample that fails raises, is left out, or is replaced by another.
        max_error_rate: The share of failures at which "skip" and "replace" give up.
        rank: This process's rank, or "auto" to ask the process group or the launcher.
        world_size: The number of ranks. A `rank` that is a number needs it.
        even: Repeat a few samples where that gives every rank the same number of steps.
        steps_per_epoch: Cycle the data without end, and cut it into epochs of this many steps.
        output: Whether batches hold NumPy arrays, or tensors of torch or JAX.
        device: Where the tensors go. "auto" is this rank's GPU if there is one.
        numa_node: Keep the workers and the batches on this NUMA node. "auto" chooses one.
        progress: Show a progress bar for each epoch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        *,
        shuffle: bool | Literal["full", "blocks"] = False,
        seed: int = 0,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
        num_workers: int | None = None,
        concurrency: int | None = None,
        prefetch: int = 2,
        memory_limit: int | str = "1GiB",
        executor: Literal["thread", "process"] = "thread",
        ordered: bool = True,
        timeout: float | None = None,
        retries: int = 0,
        rate_limit: float | None = None,
        max_wait: float | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_error_rate: float = 0.5,
        rank: int | Literal["auto"] | None = None,
        world_size: int | None = None,
        even: bool = True,
        steps_per_epoch: int | None = None,
        output: Literal["numpy", "torch", "jax"] = "numpy",
        device: Any = None,
        numa_node: int | Literal["auto"] | None = None,
        progress: bool = False,
    ) -> None:
        self._given, self._had_trainer = dataset, False
        if not isinstance(dataset, Stream):
            dataset = as_dataset(dataset)
            dataset._check_usable()
        self._data, self._rank_option = dataset, rank
        self._late_ranks = LateRanks(world_size)
        self._choose_output = functools.partial(choose_output, output, device)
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
        planner = Planner.from_options(
            dealer, seed, shuffle, sampler, batch_sampler, steps_per_epoch
        )
        local_rank, local_ranks = find_local_rank(), count_local_ranks()
        framework = self._choose_output(local_rank)
        node = choose_node(numa_node, framework.gpu_address, local_rank, local_ranks)
        if num_workers is None:
            num_workers = min(usable_cores(local_ranks), node.cores_each if node else sys.maxsize)
        workers = max(1, arguments.integer("num_workers", num_workers, minimum=0))
        settings = Settings(
            workers=workers,
            concurrency=arguments.optional(arguments.integer, "concurrency", concurrency, 1),
            prefetch=arguments.integer("prefetch", prefetch, minimum=1),
            memory_limit=arguments.byte_size("memory_limit", memory_limit),
            timeout=arguments.optional(arguments.positive, "timeout", timeout),
            retries=arguments.integer("retries", retries, minimum=0),
            rate_limit=arguments.optional(arguments.positive, "rate_limit", rate_limit),
            ordered=arguments.flag("ordered", ordered),
            keep_batches_together=batch_sampler is not None,
            on_error=arguments.choice("on_error", on_error, ("raise", "skip", "replace")),
            max_error_rate=arguments.fraction("max_error_rate", max_error_rate),
            collate_fn=arguments.optional(plain_function, "collate_fn", collate_fn),
            batch_transform=arguments.optional(batch_function, "batch_transform", batch_transform),
            batch_transform_in_background=dataset._in_background(),
            max_wait=arguments.optional(arguments.positive, "max_wait", max_wait),
            output=framework,
            node=node,
            processes=_processes(executor, workers),
        )
        if settings.rate_limit and not (
            dataset._has_users_calls() or arguments.is_async(batch_transform)
        ):
            warnings.warn(_NOTHING_TO_LIMIT, stacklevel=2)
        kind: Any = StreamEpochs if isinstance(dataset, Stream) else DatasetEpochs
        self._epochs: Epochs = kind(dataset, planner, settings)
        self._cursor = self._epochs.cursor
        progress = arguments.flag("progress", progress)
        self._iterations = Iterations(self._epochs, planner, settings, progress)
        weakref.finalize(self, self._epochs.release_soon)
        if settings.processes is not None:
            weakref.finalize(self, settings.processes.close)

    @property
    def dataset(self) -> Any:
        """The dataset, as it was given."""
        return self._given

    @property
    def dataset_size(self) -> int:
        """The length of the dataset. A stream has none, which is a `TypeError`."""
        if isinstance(self._data, Stream):
            raise TypeError("a stream has no length")
        return len(self._data)

    def __len__(self) -> int:
        """This rank's planned steps in a whole epoch."""
        self._follow_ranks()
        return self._epochs.count_steps()

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. After `break`, of the batch that a resume would give."""
        return int(next_batch(self._cursor.place).epoch)

    @property
    def step(self) -> int:
        """The step of that batch within its epoch."""
        return self._epochs.step

    @property
    def failures(self) -> list[SampleError]:
        """The latest 100 failures, oldest first."""
        return list(self._iterations.failures)

    def stats(self) -> Stats:
        """Where the current or latest iteration's time went."""
        return self._iterations.stats()

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration `epoch`, from its start or from a loaded state within it."""
        self._cursor.set_epoch(arguments.integer("epoch", epoch, minimum=0))
        self._epochs.choices.take()  # the later call wins

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-safe record of the place after the last batch that was handed over."""
        try:
            self._require_order("saved")
            return self._epochs.save()
        except ValueError:
            if self._had_trainer or trainers.trainer_of(self) is not None:
                return dict(trainers.NO_STATE)
            raise

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next iteration go on from `state`. This ends an iteration in progress.

        It may be a list of all ranks' states, which a stream needs under another `world_size`.
        """
        states = list(state) if isinstance(state, list | tuple) and state else [state]
        if trainers.NO_STATE in states:
            warnings.warn(trainers.NO_STATE_WARNING, stacklevel=2)
            return
        self._require_order("resumed")
        self._follow_ranks()
        own = states[self._iterations.planner.dealer.rank % len(states)]
        place = self._epochs.load(states if isinstance(self._data, Stream) else own)
        self._iterations.end()
        self._cursor.load(place)
        self._epochs.choices.take()

    def __aiter__(self) -> AsyncBatches:
        return AsyncBatches(self._begin_epoch)

    def __iter__(self) -> BlockingBatches:
        loop = functools.partial(self._loop_for_blocking_call, "`for`", "`async for`")
        return BlockingBatches(self._begin_epoch, loop)

    async def fetch_batch(self, index: int) -> Any:
        """Batch `index` of the current epoch. The loader's place doesn't move."""
        index = arguments.integer("index", index)
        if index < 0:
            await self._hold()
            index = arguments.position(index, len(self))
        self._follow_changes()
        place, earlier_batches = self._epochs.seek(index)
        delivery = self._iterations.begin_aside(place, earlier_batches + 1, edge.current_loop())
        try:
            for _ in range(earlier_batches):
                self._one_batch(await delivery.next(), index)
            return self._one_batch(await delivery.next(), index)
        finally:
            delivery.stop()

    def peek(self) -> Any:
        """The batch at `epoch` and `step`. It blocks, and the loader's place doesn't move."""
        instead = "`await loader.fetch_batch(loader.step)` or `async for`"
        loop = self._loop_for_blocking_call("peek()", instead)
        self._follow_changes()
        delivery = self._iterations.begin_aside(next_batch(self._cursor.place), 1, loop)
        try:
            return self._one_batch(delivery.next_blocking(), self.step)
        finally:
            delivery.stop()

    @edge.shielded
    async def aclose(self) -> None:
        """Stop all work, wait for it to end, and let the dataset close. The loader stays usable."""
        await self._iterations.close()

    async def __aenter__(self) -> Self:
        try:
            await self._hold()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @property
    def _has_rank(self) -> bool:
        return self._rank_option == "auto" or self._iterations.planner.dealer.world_size > 1

    def _loop_for_blocking_call(self, call: str, instead: str) -> Loop:
        awaits = arguments.is_async(self._iterations.settings.batch_transform)
        if awaits and not self._data._in_background():
            return edge.loop_for_blocking_call(call, instead, needs_callers_loop=True)
        loop: Loop = self._data._loop_for_blocking_call(call, instead)
        return loop

    async def _hold(self) -> None:
        await edge.on_asyncio(self._epochs.lease.acquire(edge.current_loop()))

    def _require_order(self, verb: str) -> None:
        if not self._iterations.settings.ordered:
            raise ValueError(f"with ordered=False, batches depend on timing and can't be {verb}")

    def _begin_epoch(self, callers_loop: Loop) -> Delivery:
        self._iterations.end()
        trainer = trainers.trainer_of(self)
        orders = None if trainer is None else trainer.begin(self)
        self._had_trainer |= trainer is not None  # which may save a checkpoint after its fit
        self._follow_changes()
        return self._iterations.begin_epoch(callers_loop, orders)

    def _follow_changes(self) -> None:
        self._follow_ranks()
        self._epochs.follow_choice()

    def _follow_ranks(self) -> None:
        if self._late_ranks.changed():
            ranks = resolve_ranks(self._rank_option, None, self._iterations.planner.sampler)
            self._iterations.replan(*ranks, self._choose_output(find_local_rank()))
        self._late_ranks.accept()

    def _one_batch(self, batch: Any, index: int) -> Any:
        if batch is END:
            steps = self._epochs.steps_if_known()
            epoch = "this epoch" if steps is None else f"an epoch of {steps} steps"
            raise IndexError(f"batch {index} is out of range for {epoch}")
        return batch


def _processes(executor: str, workers: int) -> Any:
    if arguments.choice("executor", executor, ("thread", "process")) == "thread":
        return None
    from aioloader.runtime.processes.pool import ProcessPool

    return ProcessPool(workers)
