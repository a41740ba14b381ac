"""One epoch's tasks, drawn from torch's sampler on the caller's thread."""

import contextlib
import zlib
from collections import deque
from collections.abc import Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
import torch

from aioloader.integrations.torch import generators
from aioloader.integrations.torch.fetching import Task
from aioloader.sampling.seeds import global_seed
from aioloader.sampling.set_epoch import receivers, shown_epoch

Loader: TypeAlias = Any
"""Our subclass of torch's loader, which imports these modules."""

_SUBSTITUTES = 1024
_END: Any = object()


def samplers_of(loader: Loader) -> list[Any]:
    """The one that is iterated, and those within it."""
    found = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    for outer in found:
        for inner in (getattr(outer, name, None) for name in ("batch_sampler", "sampler")):
            if inner is not None and not any(inner is known for known in found):
                found.append(inner)
    return found


def with_generators(loader: Loader) -> list[Any]:
    holders = [loader, *samplers_of(loader)]
    return [one for one in holders if isinstance(getattr(one, "generator", None), torch.Generator)]


def generator_of(loader: Loader) -> Any:
    """The one that decides the order, or None for the global one."""
    return next((holder.generator for holder in reversed(with_generators(loader))), None)


def _with_epochs(loader: Loader) -> list[Any]:
    """The samplers and datasets that have a `set_epoch`, and show what it was given."""
    holders = [*samplers_of(loader), *receivers(loader.dataset)]
    return [one for one in holders if hasattr(one, "set_epoch") and shown_epoch(one) is not None]


def epochs_of(loader: Loader) -> list[int | None]:
    return list(map(shown_epoch, _with_epochs(loader)))


def set_epochs(loader: Loader, epochs: Sequence[int | None]) -> None:
    for holder, epoch in zip(_with_epochs(loader), epochs, strict=False):
        holder.set_epoch(epoch)


def set_sampler_epochs(loader: Loader, epoch: int) -> None:
    for sampler in samplers_of(loader):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


def get_draws(loader: Loader) -> dict[str, Any]:
    """All the generators that a sampler is known to draw from."""
    own = [generators.text_of(holder.generator) for holder in with_generators(loader)]
    return {"globals": generators.get_globals(), "own": own}


def set_draws(loader: Loader, draws: dict[str, Any]) -> None:
    for holder, text in zip(with_generators(loader), draws["own"], strict=False):
        generators.set_from_text(holder.generator, text)
    generators.set_globals(draws["globals"])


class Order:
    """Under a trainer, `seeds` decide the sampler's draws. `skipped` batches precede the first."""

    def __init__(
        self, loader: Loader, seeds: tuple[int, ...] = (), skipped: int = 0, rank: int | None = None
    ) -> None:
        """With a `rank`, each task gets a seed."""
        seed = global_seed("sampler", *seeds) if seeds else None
        self.drawing = generators.private(seed, with_generators(loader))
        with self.drawing:
            self._indices = iter(samplers_of(loader)[0])
        self._batched = loader.batch_sampler is not None
        self._seeds = (*seeds, rank) if seeds and rank is not None else ()
        self._ahead: deque[Task] = deque()
        self._number = self._position = self._checksum = 0
        self.skipped, self._ended = skipped, False
        # Accelerate doesn't say how many samples it skipped, so a batch's number stands for them.
        self._stride = 2**32 if seeds else 0

    def next(self) -> Task | None:
        return self._ahead.popleft() if self._ahead or self._draw() else None

    def look_ahead(self, tasks: int) -> None:
        while len(self._ahead) < tasks and self._draw():
            pass

    def _draw(self) -> bool:
        with self.drawing:
            indices = _END if self._ended else next(self._indices, _END)
        if indices is _END:
            self._ended = True
            return False
        if self._batched and (type(indices) is list or not isinstance(indices, Sized)):
            indices = list(indices)  # a sampler may refill one list
        with contextlib.suppress(Exception):  # keys of other kinds go unchecked
            if (array := np.asarray(indices)).dtype.kind in "iuU":
                self._checksum = zlib.crc32(array.tobytes(), self._checksum)
        number = self.skipped + self._number
        seed = global_seed("batch", *self._seeds, number) if self._seeds else None
        position = number * self._stride or self._position
        self._ahead.append(Task(indices, number, position, self._checksum, seed))
        self._number += 1
        self._position += len(indices) if self._batched else 1
        return True

    def substitutes(self) -> list[Any]:
        """The epoch's first indices, so that a sampler's held-out samples stay out."""
        while self._position < _SUBSTITUTES and self._draw():
            pass
        batches = (task.indices if self._batched else [task.indices] for task in self._ahead)
        return [index for batch in batches for index in batch]
