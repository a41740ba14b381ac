"""Calling another library's dataset, which is taken to be thread-safe only if it is known to be.

torch's wrappers are looked through, so that the rule holds for the object inside them.
"""

import bisect
import contextlib
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.datasets.base import Dataset, Derived
from aioloader.datasets.context import ReadContext
from aioloader.datasets.frames import rows_of
from aioloader.datasets.own_thread import new_thread, thread_of
from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.threads import ThreadPool, within_cap
from aioloader.runtime.user_errors import USER_ERRORS, as_failure
from aioloader.sampling.set_epoch import announce_epoch, receivers
from aioloader.transforms.copying import unshared

_SUBSET, _CONCAT, _STACK = (
    f"torch.utils.data.dataset.{name}" for name in ("Subset", "ConcatDataset", "StackDataset")
)
# Exact classes, since a subclass may read in any way.
_CONTAINERS = frozenset(
    {f"builtins.{name}" for name in ("list", "tuple", "range", "dict")}
    | {"collections.deque", "array.array", "numpy.ndarray", "numpy.memmap", "zarr.core.array.Array"}
    | {"torch.Tensor", "torch.utils.data.dataset.TensorDataset"}
)
_THREAD_SAFE = (
    _CONTAINERS
    | {"datasets.arrow_dataset.Dataset"}
    | {f"torchvision.datasets.mnist.{name}MNIST" for name in ("", "Fashion", "K", "E", "Q")}
    | {f"torchvision.datasets.cifar.CIFAR{classes}" for classes in (10, 100)}
)
_IMAGE_FOLDER = "torchvision.datasets.folder.ImageFolder"


def _kind(obj: Any) -> str:
    return f"{type(obj).__module__}.{type(obj).__qualname__}"


def _is_thread_safe(obj: Any) -> bool:
    if _kind(obj) == _IMAGE_FOLDER:  # a loader of the user's may read from one archive
        return str(getattr(obj.loader, "__module__", None)).startswith("torchvision.")
    return _kind(obj) in _THREAD_SAFE or isinstance(obj, Dataset)


def _innermost(obj: Any) -> Iterator[Any]:
    kind = _kind(obj)
    if kind == _SUBSET:
        yield from _innermost(obj.dataset)
    elif kind in (_CONCAT, _STACK):
        for part in obj.datasets.values() if isinstance(obj.datasets, dict) else obj.datasets:
            yield from _innermost(part)
    else:
        yield obj


class _Part(NamedTuple):
    """An object that really holds samples."""

    given: Any
    samples: Any
    """What is indexed: the same, or its rows."""
    thread: ThreadPool

    def cap(self, allowed: int | None) -> int | None:
        """The most calls at a time, or None for any number."""
        own = getattr(self.samples, "max_concurrency", None)
        if isinstance(self.samples, Dataset):  # it keeps its own
            return None
        if own is not None:
            return arguments.integer("max_concurrency", own, minimum=1)
        return None if _is_thread_safe(self.samples) or (allowed or 1) > 1 else 1


class Foreign:
    """The calls of one object, or of those inside one wrapper. Any thread may use it."""

    def __init__(self, samples: Any) -> None:
        self._samples = samples
        self._thread = new_thread()
        self._parts: dict[int, _Part] = {}
        for part in _innermost(samples):
            self._part(part)

    def __reduce__(self) -> tuple[Any, ...]:
        return Foreign, (self._samples,)

    def _part(self, obj: Any) -> _Part:
        if id(obj) not in self._parts:
            rows = rows_of(obj)
            thread = thread_of(obj, self._thread)
            self._parts[id(obj)] = _Part(obj, obj if rows is None else rows, thread)
        return self._parts[id(obj)]

    def runs_alone(self, allowed: int | None) -> bool:
        """Whether a second call in flight could only wait for the first."""
        return all(self._part(obj).cap(allowed) == 1 for obj in _innermost(self._samples))

    def busy_threads(self) -> set[ThreadPool]:
        threads = {part.thread for part in self._parts.copy().values()}
        return {thread for thread in threads if thread.unfinished}

    def length_thread(self, allowed: int | None) -> ThreadPool | None:
        """None where any thread may ask for the length. A wrapper knows its own."""
        part = self._parts.get(id(self._samples))
        return part.thread if part is not None and part.cap(allowed) == 1 else None

    def runs_users_code(self) -> bool:
        """Whether copies in other processes would help. Our datasets belong to their loops."""
        inside = [self._part(obj).samples for obj in _innermost(self._samples)]
        ours = any(isinstance(obj, Dataset) for obj in inside)
        return not ours and any(_kind(obj) not in _CONTAINERS for obj in inside)

    def reads_in_bulk(self) -> bool:
        return any(hasattr(type(obj), "__getitems__") for obj in _innermost(self._samples))

    def own_cap(self) -> int | None:
        """The lowest `max_concurrency` that the objects state."""
        caps = (self._part(obj).cap(allowed=2) for obj in _innermost(self._samples))
        return min(filter(None, caps), default=None)

    def announce(self, epoch: int | None) -> None:
        """It blocks."""
        for part in map(self._part, _innermost(self._samples)) if epoch is not None else ():
            if any(True for _ in receivers(part.samples)):
                part.thread.call(announce_epoch, part.samples, epoch, True)

    def load(
        self, indices: Sequence[int], context: ReadContext, abandoned: Callable[[], bool]
    ) -> list[Any]:
        """A sample or an exception for each index, unless it is abandoned. It blocks."""
        return self._load(
            indices, lambda obj, wanted: _load_part(self._part(obj), wanted, context, abandoned)
        )

    def load_here(self, indices: Sequence[int]) -> list[Any]:
        """As `load`, in a worker process."""
        from aioloader.runtime.processes.pickling import portable

        loaded = self._load(
            indices, lambda obj, wanted: _call(obj, wanted, lambda: False, unshared)
        )
        return [portable(one) if isinstance(one, Exception) else one for one in loaded]

    def _load(
        self, indices: Sequence[int], load_part: Callable[[Any, Sequence[Any]], list[Any]]
    ) -> list[Any]:
        def load(obj: Any, wanted: Sequence[Any]) -> list[Any]:
            if _kind(obj) not in (_SUBSET, _CONCAT, _STACK):
                return load_part(obj, wanted)
            try:
                return _load_wrapped(obj, wanted, load)
            except (IndexError, KeyError) as error:  # one at a time, it lands on the right sample
                return [error] if len(wanted) == 1 else [s for i in wanted for s in load(obj, [i])]

        return load(self._samples, indices)


def _load_wrapped(
    wrapper: Any, indices: Sequence[Any], load: Callable[[Any, Sequence[Any]], list[Any]]
) -> list[Any]:
    if _kind(wrapper) == _SUBSET:
        return load(wrapper.dataset, [_plain(wrapper.indices[index]) for index in indices])
    if _kind(wrapper) == _STACK:
        named = isinstance(wrapper.datasets, dict)
        parts = wrapper.datasets.values() if named else wrapper.datasets
        return [
            next((value for value in row if isinstance(value, BaseException)), None)
            or (dict(zip(wrapper.datasets, row, strict=True)) if named else row)
            for row in zip(*(load(part, indices) for part in parts), strict=False)
        ]
    edges, by_part = [0, *wrapper.cumulative_sizes], defaultdict(list)
    for place, given in enumerate(indices):
        index = arguments.position(given, edges[-1])
        number = bisect.bisect_right(edges, index) - 1
        by_part[number].append((place, index - edges[number]))
    samples: list[Any] = [None] * len(indices)
    for number, wanted in by_part.items():
        places, within = zip(*wanted, strict=True)
        for place, sample in zip(places, load(wrapper.datasets[number], within), strict=False):
            samples[place] = sample
    return samples


def _plain(index: Any) -> Any:
    """A subset's indices may be a tensor, or a dict's keys."""
    is_number = isinstance(index, numbers.Integral) or getattr(index, "ndim", None) == 0
    return index.item() if is_number and hasattr(index, "item") else index


def _load_part(
    part: _Part, indices: Sequence[Any], context: ReadContext, abandoned: Callable[[], bool]
) -> list[Any]:
    samples, cap = part.samples, part.cap(context.concurrency)
    if isinstance(samples, Derived):
        seed, epoch = (0, 0) if context.epoch is None else (context.seed, context.epoch)
        return samples._get_drawn(indices, seed, epoch, indices)

    def announce() -> None:
        if context.epoch is not None and not abandoned():
            announce_epoch(samples, context.epoch, unless_current=True)

    def load_alone() -> list[Any]:
        if context.node is not None:
            context.node.pin()
        announce()
        return _call(samples, indices, abandoned, unshared)  # it may refill one array

    if cap == 1:
        return part.thread.call(load_alone)
    if any(True for _ in receivers(samples)):
        part.thread.call(announce)
    with within_cap(part.given, cap):
        return _call(samples, indices, abandoned, lambda sample: sample)


def _call(
    samples: Any, indices: Sequence[Any], abandoned: Callable[[], bool], keep: Callable[[Any], Any]
) -> list[Any]:
    # torch's protocol for bulk reads, which makes Hugging Face datasets many times faster.
    if hasattr(type(samples), "__getitems__") and not abandoned():
        with contextlib.suppress(*USER_ERRORS):  # one at a time, it lands on the right sample
            bulk = samples.__getitems__(list(indices))
            if isinstance(bulk, list) and len(bulk) == len(indices):
                return list(map(keep, bulk))
        count_fallback("__getitems__", len(indices))
    loaded: list[Any] = []
    for index in indices:
        if abandoned():
            break
        try:
            loaded.append(keep(samples[index]))
        except USER_ERRORS as error:
            loaded.append(as_failure(error))
    return loaded
