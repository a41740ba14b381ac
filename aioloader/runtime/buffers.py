"""Memory for batches, reused only when nobody can see it any more."""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from aioloader.runtime.numa import NumaNode
from aioloader.sample import Array

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]

_SMALLEST_POOLED = 128 * 1024  # below this, malloc reuses memory without new page faults
_ALIGNMENT = 64
_IDLE_BYTES_PER_SIZE = 64 * 1024 * 1024
_IDLE_BLOCKS_PER_SIZE = 6
_SIZES_KEPT = 6

# `weakref.finalize` does this job, at a cost that shows for small batches.
_loans: dict[int, tuple["weakref.ref[Array]", deque[memoryview], memoryview]] = {}


def _take_back(loan: "weakref.ref[Array]", loans: dict[int, Any] = _loans) -> None:
    _, idle, block = loans.pop(id(loan))  # a default, since globals are gone when Python exits
    idle.append(block)


class BufferPool:
    """Hands out arrays whose memory comes back when the last view or tensor over it is gone.

    Touching fresh pages costs more than filling them. The pool has no lock, because memory
    comes back from finalizers, which can run on any thread at any point.
    """

    def __init__(self, node: NumaNode | None = None) -> None:
        self._node = node
        self._idle: dict[int, deque[memoryview]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._node,)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Like `numpy.empty`."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _SMALLEST_POOLED or dtype.kind not in "biufc":
            return np.empty(shape, dtype)
        step = 1 << (size.bit_length() - 3)  # so that ragged batches share blocks
        size = -(-size // step) * step
        if not (idle := self._idle.get(size)):
            # An epoch's short last batch fits in a block of the others.
            fitting = (fit for fit, idle in self._idle.items() if idle and size <= fit <= 4 * size)
            size = min(fitting, default=size)
            idle = self._idle_blocks(size)
        try:
            block = idle.pop()
        except IndexError:
            block = _aligned_block(size) if self._node is None else self._node.allocate(size)
        # NumPy points every view at the first array over a foreign buffer: this one.
        owner = np.frombuffer(block, dtype, count)
        loan = weakref.ref(owner, _take_back)
        _loans[id(loan)] = loan, idle, block
        return owner.reshape(shape)

    def _idle_blocks(self, size: int) -> deque[memoryview]:
        idle = self._idle.get(size)
        if idle is None:
            idle = deque(maxlen=max(_IDLE_BLOCKS_PER_SIZE, _IDLE_BYTES_PER_SIZE // size))
            newest = list(self._idle.items())[1 - _SIZES_KEPT :]
            self._idle = dict([*newest, (size, idle)])
        return idle

    def clear(self) -> None:
        self._idle = {}


@functools.cache
def warm_up_malloc() -> None:
    """Do once what any program does that frees a large array.

    Until then glibc gives the kernel back each batch's worth of freed samples, and the next batch
    faults it in again. Afterwards it keeps up to twice this size. The pages are never touched.
    """
    np.empty(16 * 1024 * 1024, np.uint8)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(_aligned_block(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _aligned_block(size: int) -> memoryview:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].data
