"""The memory that the loader shares with one worker process.

It is a file with no name, so the kernel frees it with the last descriptor, however the processes
end. The two sides take turns, and each copies out what it is given.
"""

import itertools
import os
import struct
import tempfile

import numpy as np

_PROGRESS = struct.Struct("q")
NO_CALL = -1
_START = _PROGRESS.size


def new_descriptor() -> int:
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, it isn't capped at 64 MB in a container
        return os.memfd_create("aioloader")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Exchange:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @property
    def progress(self) -> int:
        """The call that the worker is making. It outlives the worker."""
        return int(_PROGRESS.unpack(os.pread(self.descriptor, _PROGRESS.size, 0))[0])

    @progress.setter
    def progress(self, call: int) -> None:
        os.pwrite(self.descriptor, _PROGRESS.pack(call), 0)

    def put(self, parts: list[memoryview]) -> list[int]:
        """In place of what was there. Gives the sizes that `take` needs."""
        end = _START
        for rest in parts:
            while rest:  # one call moves at most 2 GiB
                written = os.pwrite(self.descriptor, rest, end)
                rest, end = rest[written:], end + written
        return list(map(len, parts))

    def take(self, sizes: list[int]) -> list[memoryview]:
        return list(map(self._read, itertools.accumulate(sizes, initial=_START), sizes))

    def _read(self, start: int, size: int) -> memoryview:
        whole, done = np.empty(size, np.uint8).data, 0
        while done < size:
            if not (count := os.preadv(self.descriptor, [whole[done:]], start + done)):
                raise EOFError("the shared memory is shorter than what was put in it")
            done += count
        return whole
