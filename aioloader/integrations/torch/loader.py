"""torch's `DataLoader`, with its whole signature and meaning."""

import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from torch.utils import data

from aioloader import arguments, trainers
from aioloader.errors import SampleError
from aioloader.integrations.torch import order as sampling
from aioloader.integrations.torch.advice import stats_of
from aioloader.integrations.torch.beginning import Beginning, Loaded
from aioloader.integrations.torch.epochs.base import Epoch
from aioloader.integrations.torch.epochs.own_thread import OwnThreadEpoch
from aioloader.integrations.torch.epochs.processes import WorkerEpoch
from aioloader.integrations.torch.epochs.translated import TranslatedEpoch
from aioloader.integrations.torch.state import Identity, Place, State
from aioloader.integrations.torch.translation import Untranslatable, translated_dataset
from aioloader.integrations.torch.workers import Workers
from aioloader.pipeline.failures import FAILURES_KEPT
from aioloader.pipeline.iterators import AsyncBatches, BlockingBatches
from aioloader.pipeline.stats import Stats
from aioloader.runtime import loops
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.meters import Meters
from aioloader.sampling.ranks import detect_ranks


class _Batches(BlockingBatches):
    def __init__(self, loader: "DataLoader") -> None:
        super().__init__(loader._begin_epoch, lambda: loops.background.loop)
        self._loader = loader

    def __len__(self) -> int:
        return len(sampling.samplers_of(self._loader)[0])


def _not_running() -> dict[str, Any]:
    failures: deque[SampleError] = deque(maxlen=FAILURES_KEPT)
    return {
        **dict.fromkeys(("failures", "_failures"), failures),  # a subclass may have its own
        **dict.fromkeys(("_iterator", "_meters", "_trainer")),
        "_buffers": BufferPool(None),
        "_epochs": [],
        "_untranslated": "nothing has run yet",
    }


class DataLoader(data.DataLoader):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`, with `async for`, `state_dict`, `on_error` and `stats`.

    Under one seed it gives the batches that torch's would. The exception is torchvision's
    `ImageFolder` with standard transforms, which it runs on aioloader's fused path: the order is
    torch's, and the crops and other draws are like torch's but not the same.

    Args:
        on_error: Whether a sample that fails raises, is left out, or is replaced by another.
        max_error_rate: The share of failures at which "skip" and "replace" give up.
        translate: False runs torchvision's dataset and transforms as they are written.
    """

    failures: deque[SampleError]
    """The latest 100 samples that were skipped or replaced, oldest first."""
    _iterator: Workers | None
    """Under torch's name for what holds the persistent workers."""
    _epochs: "list[weakref.ref[Epoch]]"
    _meters: Meters | None
    _trainer: trainers.Trainer | None
    _untranslated: str | None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_error_rate: float = 0.5,
        translate: bool = True,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        self.in_order = in_order  # older versions of torch don't take it
        self.on_error = arguments.choice("on_error", on_error, ("raise", "skip", "replace"))
        self.max_error_rate = arguments.fraction("max_error_rate", max_error_rate)
        self.translate = arguments.flag("translate", translate)
        if on_error != "raise" and isinstance(dataset, data.IterableDataset):
            raise ValueError(
                "on_error needs indices: an iterable that has raised may be finished. Catch the "
                "error in its __iter__"
            )
        if prefetch_factor == 0:
            raise ValueError("prefetch_factor must be at least 1")
        self._place = Place()
        self._loaded: Loaded | None = None
        self.__dict__.update(_not_running())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, **_not_running()}

    def __iter__(self) -> Any:
        return super().__iter__() if self._is_datapipe() else self._get_iterator()

    def _get_iterator(self) -> Any:
        if self._is_datapipe():
            return super()._get_iterator()
        batches = _Batches(self)
        if self._driver() is None:  # Lightning sets the epoch only after it has called this
            batches._start(loops.background.loop)
        return batches

    def __aiter__(self) -> AsyncBatches:
        self._refuse_datapipe("async for")
        return AsyncBatches(self._begin_epoch)

    def stats(self) -> Stats:
        """Where the current or latest iteration's time went, and whether it was translated."""
        return stats_of(self._meters, self.num_workers, self._untranslated)

    def state_dict(self) -> dict[str, Any]:
        """A JSON-safe record of the place after the last batch, and of the random generators."""
        try:
            self._refuse_datapipe("state_dict")
            self._require_resumable()
        except (TypeError, ValueError):
            if self._place.seed is not None or self._driver() is not None:
                return dict(trainers.NO_STATE)
            raise
        if self._loaded is not None:
            return self._loaded.state.to_dict()
        draws = sampling.get_draws(self) if self._place.seed is None else None
        return State(self._place, self._identity(), draws, sampling.epochs_of(self)).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`. This ends those in progress.

        That iteration also sets the global generators back to where the state has them.
        """
        if isinstance(state, Mapping) and state.get("kind") == trainers.NO_STATE["kind"]:
            warnings.warn(trainers.NO_STATE_WARNING, stacklevel=2)
            return
        self._refuse_datapipe("load_state_dict")
        follows_epoch = any(hasattr(one, "set_epoch") for one in sampling.samplers_of(self))
        loaded = State.from_dict(state).adapted(self._identity(), follows_epoch)
        self._end_epochs()
        if self._iterator is not None:  # they have the seeds of another run
            self._iterator.close()
        place = loaded.place
        sampling.set_epochs(self, loaded.sampler_epochs if place.finished else place.sampler_epochs)
        self._loaded, self._place = Loaded.now(loaded), place

    def _require_resumable(self) -> None:
        place = self._place
        if place.finished:
            return
        if self.num_workers and not self.in_order and self._untranslated is not None:
            raise ValueError("with in_order=False, batches depend on timing and can't be saved")
        if not place.replayable:
            raise ValueError(
                "the dataset and other code draw from the same global generator, so reading it "
                "again would give other samples. Pass num_workers=1, or give it a generator"
            )

    def _begin_epoch(self, _: loops.Loop) -> Epoch:
        trainer = self._driver()
        orders = None if trainer is None else trainer.begin(self)
        if self.persistent_workers:
            self._end_epochs()
        dataset, self._untranslated = None, None
        try:
            dataset = translated_dataset(self)
        except Untranslatable as reason:
            self._untranslated = str(reason)
        start = self, Beginning(self, self._loaded, orders), bool(orders and orders.reads_ahead)
        epoch: Epoch
        if dataset is not None:
            epoch = TranslatedEpoch(*start, dataset)
        else:
            epoch = WorkerEpoch(*start) if self.num_workers else OwnThreadEpoch(*start)
        self._loaded = None
        self._epochs = [*(other for other in self._epochs if other()), weakref.ref(epoch)]
        return epoch

    def _follow(self, epoch: Epoch, place: Place) -> None:
        """Of several iterations, the state is that of the one which moved last."""
        self._place, self._meters = place, epoch.meters

    def _end_epochs(self) -> None:
        for epoch in filter(None, [other() for other in self._epochs]):
            epoch.abandon()

    def _driver(self) -> trainers.Trainer | None:
        return self._trainer or trainers.trainer_of(self)

    def _identity(self) -> Identity:
        is_iterable = isinstance(self.dataset, data.IterableDataset)
        try:
            size = None if is_iterable else len(self.dataset)
        except (TypeError, NotImplementedError):
            size = None
        sizes = (getattr(one, "batch_size", None) for one in [self, *sampling.samplers_of(self)])
        batch_size = next((int(one) for one in sizes if isinstance(one, int)), None)
        return Identity(size, batch_size, is_iterable, self.num_workers, *detect_ranks())

    def _is_datapipe(self) -> bool:
        """torch seeds and shards these through private calls, so its own iterator runs them."""
        return isinstance(self.dataset, data.IterDataPipe | data.MapDataPipe)

    def _refuse_datapipe(self, action: str) -> None:
        if self._is_datapipe():
            raise TypeError(f"a DataPipe is run by torch's own iterator, which has no {action}")
