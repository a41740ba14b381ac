"""Samplers: the global order of an epoch, the same on every rank."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.sample import Indices
from aioloader.sampling.permutation import Permutation
from aioloader.sampling.seeds import hashed, scramble
from aioloader.sampling.set_epoch import PassesEpochOn

_BLOCK = 4096


class ComputedSampler:
    """An order whose every place can be computed directly, so resuming replays nothing."""

    def __init__(self, length: int, seed: int | None) -> None:
        self._length = length
        self._unseeded = seed is None
        self._seed = 0 if seed is None else arguments.integer("seed", seed)
        self._epoch = 0

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose order is iterated. The loader calls this."""
        self._epoch = arguments.integer("epoch", epoch, minimum=0)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        lookup = self._lookup(self._epoch)
        return itertools.chain.from_iterable(
            lookup(np.arange(start, min(start + _BLOCK, self._length))).tolist()
            for start in range(0, self._length, _BLOCK)
        )


class SequentialSampler(ComputedSampler):
    """0 to `n - 1`, in order."""

    def __init__(self, n: int) -> None:
        super().__init__(arguments.integer("n", n, minimum=0), seed=0)

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        return lambda positions: positions


class RandomSampler(ComputedSampler):
    """0 to `n - 1`, each once, as `shuffle="full"` orders them for this seed and epoch.

    Without a seed it takes its loader's.
    """

    def __init__(self, n: int, seed: int | None = None) -> None:
        super().__init__(arguments.integer("n", n, minimum=0), seed)

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        return Permutation(self._length, "shuffle", self._seed, epoch)


class WeightedRandomSampler(ComputedSampler):
    """`num_samples` draws with replacement, each index in proportion to its weight.

    Without a seed it takes its loader's.
    """

    def __init__(self, weights: ArrayLike, num_samples: int, seed: int | None = None) -> None:
        super().__init__(arguments.integer("num_samples", num_samples, minimum=1), seed)
        weights = np.asarray(weights).astype(np.float64)
        if weights.ndim != 1 or not weights.size:
            raise ValueError(f"weights must be one number a sample, not of shape {weights.shape}")
        if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
            raise ValueError(
                f"weights must be finite and not negative, but weight {bad[0]} is {weights[bad[0]]}"
            )
        if not weights.any():
            raise ValueError("weights are all zero")
        self._edges = np.cumsum(weights / weights.max())
        self._edges /= self._edges[-1]

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        [key] = hashed(1, "weighted", self._seed, epoch)

        def lookup(positions: Indices) -> Indices:
            uniform = (scramble(positions, key) >> np.uint64(11)) * 2.0**-53
            return np.searchsorted(self._edges, uniform, side="right")

        return lookup


class CycledSampler(ComputedSampler):
    """Another's epochs end to end, cut into epochs of `length`."""

    def __init__(self, sampler: ComputedSampler, length: int) -> None:
        if not len(sampler):
            raise ValueError("can't cycle the dataset, as steps_per_epoch does: it is empty")
        super().__init__(length, seed=0)
        self._sampler = sampler

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        round_lookup = functools.lru_cache(2)(self._sampler._lookup)

        def lookup(positions: Indices) -> Indices:
            rounds, places = np.divmod(positions + epoch * self._length, len(self._sampler))
            edges = np.flatnonzero(np.diff(rounds)) + 1
            runs = zip(rounds[[0, *edges]].tolist(), np.split(places, edges), strict=True)
            return np.concatenate([round_lookup(number)(run) for number, run in runs])

        return lambda positions: lookup(positions) if len(positions) else positions


class BatchSampler(PassesEpochOn):
    """Another sampler's indices, as lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool = False) -> None:
        self.sampler = repeatable("sampler", sampler)
        self.batch_size = arguments.integer("batch_size", batch_size, minimum=1)
        self.drop_last = arguments.flag("drop_last", drop_last)

    def __len__(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(f"{type(self.sampler).__name__} has no length")
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch


def repeatable(name: str, sampler: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(sampler, Iterable):
        raise TypeError(f"{name} must be iterable, not {sampler!r}")
    if isinstance(sampler, Iterator):
        raise TypeError(
            f"{name} is a one-shot iterator, which would leave the second epoch empty. "
            "Pass a list, or an object whose __iter__ starts afresh."
        )
    return sampler
