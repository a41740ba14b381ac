"""One epoch's global order, read by position, whatever kind of sampler gives it."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from aioloader import arguments
from aioloader.sample import Indices
from aioloader.sampling.samplers import ComputedSampler

_HEAD = 1024


class Order(Protocol):
    """A sequence of entries: samples or, from a batch sampler, whole batches."""

    runs_users_code: bool
    lookahead: int
    """How many entries are worth taking at once."""

    def reach(self, start: int, stop: int) -> int:
        """`stop`, or the order's length if that is less. Entries before `start` may be dropped."""

    def take(self, positions: range, batch_size: int) -> Iterator[tuple[Indices, range]]:
        """Batches of indices, with each sample's place. Positions past the end wrap round."""

    def substitutes(self) -> tuple[int, Callable[[int], int]]:
        """How many samples may stand in for a failed one, and a function from 0.. to them."""

    def checksum(self, stop: int) -> int | None:
        """Of the entries before `stop`, which never goes back. None if the seed fixes them."""


def in_range(indices: Any, length: int) -> Indices:
    """Indices as an array within `range(length)`, with negative ones counted from the end."""
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"indices must be integers, not {array.dtype} of shape {array.shape}")
    if array.size:
        lowest = int(array.min())
        arguments.position(lowest, length)
        arguments.position(int(array.max()), length)
        if lowest < 0:
            array = array.astype(np.int64) % length
    return array.astype(np.int64, copy=False)


def _in_batches(
    indices: Indices, positions: range, batch_size: int
) -> Iterator[tuple[Indices, range]]:
    for start in range(0, len(positions), batch_size):
        yield indices[start : start + batch_size], positions[start : start + batch_size]


class ComputedOrder:
    runs_users_code = False
    lookahead = 32_768

    def __init__(self, sampler: ComputedSampler, epoch: int, dataset_length: int) -> None:
        self._lookup = sampler._lookup(epoch)
        self._length = len(sampler)
        self._dataset_length = dataset_length

    def reach(self, start: int, stop: int) -> int:
        return min(stop, self._length)

    def take(self, positions: range, batch_size: int) -> Iterator[tuple[Indices, range]]:
        places = np.arange(positions.start, positions.stop, positions.step) % self._length
        indices = in_range(self._lookup(places), self._dataset_length)
        return _in_batches(indices, positions, batch_size)

    def substitutes(self) -> tuple[int, Callable[[int], int]]:
        return self._length, lambda place: int(self._lookup(np.array([place]))[0])

    def checksum(self, stop: int) -> None:
        return None


class _IteratedOrder:
    """Reads any iterable once, keeping its head and the entries about to be dealt."""

    runs_users_code = True
    lookahead = 1

    def __init__(self, entries: Iterator[Any], head: int, dataset_length: int) -> None:
        self._dataset_length = dataset_length
        self._head = list(itertools.islice(entries, head))
        self._entries = itertools.chain(self._head, entries)
        self._kept: list[Any] = []
        self._read = self._summed = self._checksum = 0

    def reach(self, start: int, stop: int) -> int:
        while True:
            self.checksum(start)
            del self._kept[: max(0, len(self._kept) - max(0, self._read - start))]
            if not self._read_up_to(min(start, self._read + _HEAD)):
                break
        self._read_up_to(stop)
        return min(stop, self._read)

    def _read_up_to(self, stop: int) -> bool:
        fresh = list(itertools.islice(self._entries, max(0, stop - self._read)))
        self._kept += fresh
        self._read += len(fresh)
        return bool(fresh)

    def checksum(self, stop: int) -> int:
        first, stop = self._read - len(self._kept), min(stop, self._read)
        if stop > self._summed:
            entries = self._kept[self._summed - first : stop - first]
            self._checksum, self._summed = zlib.crc32(self._bytes(entries), self._checksum), stop
        return self._checksum

    def begins_like(self, other: "_IteratedOrder") -> bool:
        return self._bytes(self._head) == other._bytes(other._head)

    def _bytes(self, entries: list[Any]) -> bytes:
        return np.array(entries, "<i8").tobytes()

    def _entry(self, position: int) -> Any:
        if position < self._read:
            return self._kept[position - self._read]
        return self._head[position % self._read]


class SamplerOrder(_IteratedOrder):
    def __init__(self, sampler: Iterable[int], ranks: int, dataset_length: int) -> None:
        super().__init__(iter(sampler), max(_HEAD, ranks), dataset_length)

    def take(self, positions: range, batch_size: int) -> Iterator[tuple[Indices, range]]:
        indices = in_range([self._entry(place) for place in positions], self._dataset_length)
        return _in_batches(indices, positions, batch_size)

    def substitutes(self) -> tuple[int, Callable[[int], int]]:
        return len(self._head), lambda place: int(self._head[place])


class BatchOrder(_IteratedOrder):
    def __init__(self, sampler: Iterable[Iterable[int]], ranks: int, dataset_length: int) -> None:
        self._samples = 0
        super().__init__(map(self._placed, sampler), max(_HEAD // 32, ranks), dataset_length)

    def _placed(self, batch: Iterable[int]) -> tuple[list[int], int]:
        if not isinstance(batch, Iterable):
            raise TypeError(f"batch_sampler must give lists of indices, but gave {batch!r}")
        indices = list(batch)  # a sampler may refill the same list
        if not indices:
            raise ValueError("batch_sampler gave an empty batch")
        self._samples += len(indices)
        return indices, self._samples - len(indices)

    def _bytes(self, entries: list[Any]) -> bytes:
        as_bytes = super()._bytes
        return b"".join(as_bytes(batch) + len(batch).to_bytes(8, "little") for batch, _ in entries)

    def take(self, positions: range, batch_size: int) -> Iterator[tuple[Indices, range]]:
        for position in positions:
            indices, first = self._entry(position)
            first += position // self._read * self._samples
            yield in_range(indices, self._dataset_length), range(first, first + len(indices))

    def substitutes(self) -> tuple[int, Callable[[int], int]]:
        indices = [index for batch, _ in self._head for index in batch]
        return len(indices), lambda place: int(indices[place])
