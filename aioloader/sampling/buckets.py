"""Batches of samples that are alike in length."""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.sample import Array, Indices
from aioloader.sampling.seeds import hashed, scramble

# These decide the order of samples, so changing one needs a new state version.
_ALIKE = 0.95
_STILL_ALIKE = 0.8
_BATCHES_TO_MIX = 4


class BucketSampler:
    """A `batch_sampler` whose batches, padded to their longest sample, hold at most `max_padded`.

    `lengths` has one for each sample, in any unit. No sample is under 80% of its batch's longest.
    Each epoch has the same number of batches, drawn anew within buckets and in a new order.
    The ranks of one step get batches of like lengths. Without a seed it takes its loader's.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        max_padded: float,
        max_batch_size: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.max_padded = arguments.positive("max_padded", max_padded)
        if max_batch_size is not None:
            max_batch_size = arguments.integer("max_batch_size", max_batch_size, minimum=1)
        self.max_batch_size = max_batch_size
        self._unseeded, self._epoch = seed is None, 0
        self._segments = [(0, 1)]
        self._seed = 0 if seed is None else arguments.integer("seed", seed)
        lengths, self._budget = _checked(lengths, self.max_padded)
        self._digest = hashlib.sha256(lengths.astype("<f8", copy=False).data).hexdigest()[:8]
        self._longest_first = np.argsort(-lengths, kind="stable")
        self._bucket_edges, self._batch_edges = self._cut(-lengths[self._longest_first])

    def _cut(self, negated: Array) -> tuple[list[int], Indices]:
        """A bucket is narrow where samples are many, and wider where that gives some to mix."""
        buckets, batches = [0], []
        while (start := buckets[-1]) < len(negated):
            longest = -float(negated[start])
            size = self.max_batch_size or len(negated)
            size = int(min(size, self._budget / longest)) if longest else size
            near, far = (
                int(negated.searchsorted(-longest * share, "right")) - start
                for share in (_ALIKE, _STILL_ALIKE)
            )
            count = max(near, min(far, _BATCHES_TO_MIX * size))
            count -= count % size if count > size else 0
            buckets.append(start + count)
            batches.append(np.arange(start, start + count, size))
        return buckets, np.concatenate([*batches, [len(negated)]])

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose batches are iterated. The loader calls this."""
        self._epoch = arguments.integer("epoch", epoch, minimum=0)

    def __len__(self) -> int:
        return len(self._batch_edges) - 1

    def __iter__(self) -> Iterator[list[int]]:
        within, between = hashed(2, "buckets", self._seed, self._epoch)
        indices, edges = self._longest_first.copy(), self._batch_edges
        for start, stop in itertools.pairwise(self._bucket_edges):
            bucket = indices[start:stop]
            bucket[:] = bucket[scramble(bucket, within).argsort()]  # no two hashes are equal
        order = np.arange(len(self))
        for start, ranks in self._segments:  # each regroups what those before it left
            order[start:] = _in_steps(np.sort(order[start:]), ranks, between)
        return (indices[edges[batch] : edges[batch + 1]].tolist() for batch in order)

    def _check_size(self, dataset_length: int) -> None:
        if len(self._longest_first) != dataset_length:
            raise ValueError(
                f"the BucketSampler has {len(self._longest_first)} lengths, and the dataset "
                f"{dataset_length} samples"
            )

    def _describe(self) -> str:
        return (
            f"BucketSampler({len(self._longest_first)} lengths {self._digest}, "
            f"{self.max_padded!r}, {self.max_batch_size}, seed={self._seed})"
        )


def _in_steps(batches: Indices, ranks: int, key: np.uint64) -> Indices:
    """Sorted batches in a random order, in which each step has neighbours.

    The short step comes last. It is taken from anywhere, or `drop_last` would always drop the same.
    """
    steps, over = divmod(len(batches), ranks)
    first = int(hashed(1, "short step", int(key))[0]) % (steps + 1) * ranks
    short = slice(first, first + over)
    whole = np.delete(batches, short).reshape(steps, ranks)
    whole = whole[scramble(whole[:, 0], key).argsort()]
    turns = scramble(whole, hashed(1, "turns", int(key))[0]).argsort(axis=1)
    return np.append(np.take_along_axis(whole, turns, axis=1), batches[short])


def _checked(given: ArrayLike, max_padded: float) -> tuple[Array, float]:
    """Also gives the budget with room for rounding, or 0.3 seconds wouldn't hold three of 0.1."""
    lengths = np.asarray(list(given) if isinstance(given, Iterator) else given)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise TypeError(f"lengths must be one number a sample, not {lengths.dtype} {lengths.shape}")
    rounding = float(np.finfo(lengths.dtype).eps) if lengths.dtype.kind == "f" else 0
    lengths, budget = lengths.astype(np.float64), max_padded * (1 + 2 * rounding)
    if (bad := np.flatnonzero(~(np.isfinite(lengths) & (lengths >= 0)))).size:
        raise ValueError(
            f"lengths must be finite and not negative, but length {bad[0]} is {lengths[bad[0]]:g}"
        )
    if (bad := np.flatnonzero(lengths > budget)).size:
        raise ValueError(
            f"sample {bad[0]} has length {lengths[bad[0]]:g}, above max_padded={max_padded:g}, as "
            f"{len(bad)} have in all. Raise max_padded, or trim them or leave them out"
        )
    return lengths, budget
