"""The memory that the loader shares with one worker process.

It is a file with no name, so the kernel frees it with the last descriptor, however the processes
end. The two sides take turns, and each copies out what it is given.
"""

import os
import pickle
import struct
import tempfile
from typing import Any, TypeAlias

import numpy as np

from aioloader.runtime.processes import pickling

Span: TypeAlias = tuple[int, int]
Parcel: TypeAlias = list[Span]
"""Where a value lies: its pickle, and then each of its arrays."""

_PROGRESS = struct.Struct("q")
NO_CALL = -1
START = _PROGRESS.size


def new_descriptor() -> int:
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, it isn't capped at 64 MB in a container
        return os.memfd_create("aioloader")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Exchange:
    def __init__(self, descriptor: int, in_worker: bool = False) -> None:
        self.descriptor, self._in_worker = descriptor, in_worker
        self.end = START
        """Where the next value goes."""

    @property
    def progress(self) -> int:
        """The call that the worker is making. It outlives the worker."""
        return int(_PROGRESS.unpack(os.pread(self.descriptor, _PROGRESS.size, 0))[0])

    @progress.setter
    def progress(self, call: int) -> None:
        os.pwrite(self.descriptor, _PROGRESS.pack(call), 0)

    def put(self, value: Any) -> Parcel:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickling.dumps(value, self._in_worker, arrays.append)
        return [self._write(part) for part in (memoryview(pickled), *(a.raw() for a in arrays))]

    def take(self, parcel: Parcel) -> Any:
        pickled, *arrays = (self._read(*span) for span in parcel)
        return pickle.loads(pickled, buffers=arrays)

    def _write(self, data: memoryview) -> Span:
        span = self.end, len(data)
        while data:  # one call moves at most 2 GiB
            written = os.pwrite(self.descriptor, data, self.end)
            data, self.end = data[written:], self.end + written
        return span

    def _read(self, start: int, size: int) -> memoryview:
        whole, done = np.empty(size, np.uint8).data, 0
        while done < size:
            if not (count := os.preadv(self.descriptor, [whole[done:]], start + done)):
                raise EOFError("the shared memory is shorter than what was put in it")
            done += count
        return whole
