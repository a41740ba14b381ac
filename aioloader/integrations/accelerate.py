"""Our loaders within Accelerate, and so within Hugging Face's `Trainer`.

`prepare` and `skip_first_batches` each build a new loader of torch's own class, and there is no
hook to choose another. So this replaces names in Accelerate's modules, and only when asked to.
"""

import functools
import inspect
import itertools
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

from aioloader import loader as native
from aioloader.integrations.torch.generators import draw_seed
from aioloader.integrations.torch.loader import DataLoader
from aioloader.integrations.torch.order import generator_of, samplers_of
from aioloader.sampling.seeds import global_seed
from aioloader.trainers import Orders

_WITH_SKIP = (
    "accelerate",
    "accelerate.accelerator",
    "accelerate.data_loader",
    "transformers.trainer",
)


def patch_accelerate(
    *,
    on_error: Literal["raise", "skip", "replace"] = "raise",
    max_error_rate: float = 0.5,
    translate: bool = True,
) -> None:
    """Make the loaders that Accelerate and `Trainer` build `aioloader.torch.DataLoader`s.

    The options are for those that are made from torch's class, as `Trainer`'s are. One of ours
    keeps its own.
    """
    from accelerate import data_loader

    options = {"on_error": on_error, "max_error_rate": max_error_rate, "translate": translate}
    DataLoader((), **options)  # type: ignore[arg-type]
    # These are the attributes that it copies from one loader to the next.
    data_loader._PYTORCH_DATALOADER_KWARGS.update(options, lasting_seed=None)
    data_loader.DataLoader = PreparedDataLoader
    adapter = data_loader.DataLoaderAdapter
    adapter.__init__ = _with_trainer(inspect.unwrap(adapter.__init__))
    skip_first_batches = _for_native_too(inspect.unwrap(data_loader.skip_first_batches))
    for module in filter(None, map(sys.modules.get, _WITH_SKIP)):
        vars(module)["skip_first_batches"] = skip_first_batches


class _LastingSeed:
    """It is made as a loader is prepared, which a resumed script does just as the first did."""

    _uses: ClassVar[Counter[Any]] = Counter()
    """Loaders that share a generator must not share an order."""

    def __init__(self, loader: DataLoader) -> None:
        self._generator = generator = generator_of(loader)
        self._number = draw_seed(None) if generator is None else self._uses[generator]
        self._uses[generator] += 1

    def value(self) -> int:
        """Accelerate makes the ranks' generators equal only as an iteration begins."""
        generator = self._generator
        return global_seed(self._number, 0 if generator is None else generator.initial_seed())


class PreparedDataLoader(DataLoader):
    def __init__(
        self, *given: Any, lasting_seed: _LastingSeed | None = None, **options: Any
    ) -> None:
        super().__init__(*given, **options)
        self.lasting_seed = lasting_seed


def _with_trainer(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def __init__(
        adapter: Any, dataset: Any, use_stateful_dataloader: bool = False, **options: Any
    ) -> None:
        initialise(adapter, dataset, False, **options)  # ours has a state without torchdata
        adapter.use_stateful_dataloader = use_stateful_dataloader
        loader = adapter.base_dataloader
        loader.lasting_seed = loader.lasting_seed or _LastingSeed(loader)
        loader._trainer = _Prepared(adapter)

    return __init__


class _Prepared:
    """Accelerate's wrapper counts the epochs, and resumes by taking batches off the sampler."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = weakref.ref(adapter)

    def drives(self, loader: Any) -> bool:
        return True

    def begin(self, loader: Any) -> Orders:
        adapter, place = self._adapter(), loader._place
        if loader._loaded is not None and hasattr(adapter, "set_epoch"):
            adapter.set_epoch(max(adapter.iteration, place.epoch + place.finished))  # type: ignore[union-attr]
        skipped = sum(getattr(sampler, "skip_batches", 0) for sampler in samplers_of(loader))
        return Orders(getattr(adapter, "iteration", 0), False, skipped, loader.lasting_seed.value())


def _for_native_too(skip: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(skip)
    def skip_first_batches(dataloader: Any, num_batches: int = 0) -> Any:
        is_native = isinstance(dataloader, native.DataLoader)
        return (_Rest if is_native else skip)(dataloader, num_batches)

    return skip_first_batches


class _Rest:
    """An `al.DataLoader`'s epoch from one step on."""

    def __init__(self, loader: native.DataLoader, step: int) -> None:
        self._loader, self._step = loader, step
        self.dataset, self.set_epoch = loader.dataset, loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader) - self._step

    def __iter__(self) -> Iterator[Any]:
        loader = self._loader
        loader._follow_changes()
        place, earlier_batches = loader._epochs.seek(self._step)
        loader._cursor.load(place)
        return itertools.islice(loader, earlier_batches, None)
