"""Files on any storage, for code that blocks."""

import asyncio
import io
import os
import stat
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from aioloader.errors import FormatError, StorageError
from aioloader.runtime import blocking, loops
from aioloader.runtime.tasks import all_or_none
from aioloader.storage import local, locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.interface import Info
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.storage.transport import ChangedError, Request

T = TypeVar("T")
Range = tuple[int, int]

_CHUNK_BYTES = 256 * 1024
REQUEST_BYTES = 8 * 1024 * 1024  # each has one deadline, and may be sent twice by hedging
REQUESTS_AT_ONCE = 8
_LFS_POINTER = b"version https://git-lfs"


class Files:
    """Any thread may use it. Its connections end at `close`, or when it is collected."""

    def __init__(self, options: Options, cache: DiskCache | None = None) -> None:
        self._storage = Storage(options, cache)
        self._awaited = Storage(options, cache)
        """For the background loop, where a fetch that queues for its host can step aside."""
        self._keepers: dict[Storage, AsyncGenerator[None, None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Files, (self._storage.options, self._storage.cache)

    def call(self, use: Callable[[Storage], Awaitable[T]]) -> T:
        return blocking.wait_for(self._connected(self._storage, use))

    async def run(self, use: Callable[[Storage], Awaitable[T]]) -> T:
        """As `call`, for a coroutine on any loop."""
        return await loops.run_on(loops.background.loop, self._connected(self._awaited, use))

    async def _connected(self, storage: Storage, use: Callable[[Storage], Awaitable[T]]) -> T:
        if storage not in self._keepers:
            self._keepers[storage] = _closing(storage)
            await anext(self._keepers[storage])
        return await use(storage)

    async def close(self) -> None:
        if self._storage in self._keepers:
            await loops.run_on(blocking.io.loop, self._storage.close())
        if self._awaited in self._keepers:
            await loops.run_on(loops.background.loop, self._awaited.close())

    def server(self, location: str) -> object:
        return self._storage.server(location)

    def read(self, location: str) -> bytes:
        if locations.is_remote(location):
            return self.call(lambda storage: storage.read(location))
        return local.read_file(location)

    def read_start(self, location: str, size: int) -> bytes:
        return self.call(lambda storage: storage.read(location, 0, size))

    def open(self, location: str, head_bytes: int = 0) -> "File":
        """The first bytes come with the request that finds the size, and `chunks` reuses them."""
        if not locations.is_remote(location):
            file: File = _LocalFile(location)
            file.head = file.read(0, head_bytes) if head_bytes else b""
            return file
        request = Request(location, 0, max(1, head_bytes))
        head, info = self.call(lambda storage: storage.remote.fetch(request))
        file = self.remote(location, info)
        file.head = head
        return file

    def remote(self, location: str, info: Info) -> "File":
        """The version that an earlier request has found."""
        return _RemoteFile(self, location, info)


async def _closing(storage: Storage) -> AsyncGenerator[None, None]:
    # asyncio finishes a suspended generator, on its own loop, when it is collected or at exit.
    try:
        yield
    finally:
        await storage.close()


class File:
    """One version of a file. Once the file has changed, reads raise."""

    remote = False

    def __init__(self, location: str, size: int, version: str | None) -> None:
        self.location, self.size, self.version = location, size, version
        self.name = locations.shown(location)
        self.head = b""
        self.identity = version
        """Differs whenever the content may. None if nothing tells."""

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        raise NotImplementedError

    def _chunks(self, start: int) -> Iterator[bytes]:
        raise NotImplementedError

    def read(self, start: int, stop: int) -> bytes:
        """Cut short at the end of the file."""
        stop = min(stop, self.size)
        if stop <= len(head := self.head):
            return head[start:stop]
        return self.read_many([(start, stop)])[0] if start < stop else b""

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        if start < len(head := self.head):
            yield head[start:]
        if (start := max(start, len(head))) < self.size:
            yield from self._chunks(start)

    def check_unchanged(self) -> None:
        """For a local file that a library reads by its path."""
        self.read_many([])

    def is_as_opened(self) -> bool:
        """As far as can be told with no request."""
        return True

    def refuse_pointer(self) -> None:
        """Call it before complaining of the format."""
        if self.size < 1024 and self.read(0, len(_LFS_POINTER)) == _LFS_POINTER:
            raise FormatError(f"{self.name} is a Git LFS pointer, not the data: run `git lfs pull`")


class _LocalFile(File):
    """It holds no descriptor between reads, so a dataset may have any number of files."""

    def __init__(self, path: str) -> None:
        with local.translated("read", path):
            status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # a pipe could block for ever, and can't be reread
            raise StorageError(f"can't read {path}: it is not a regular file")
        super().__init__(path, status.st_size, local.info_from(status).version)
        self.identity = local.identity_from(status)

    def is_as_opened(self) -> bool:
        try:
            return local.identity_from(os.stat(self.location)) == self.identity
        except OSError:
            return False

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        blocking.checkpoint()
        with local.translated("read", self.location), open(self.location, "rb", 0) as file:
            descriptor = file.fileno()
            pieces = [local.read_at(descriptor, start, stop) for start, stop in ranges]
            if local.info_from(os.fstat(descriptor)).version != self.version:
                raise ChangedError.at(self.location)
        return pieces

    def _chunks(self, start: int) -> Iterator[bytes]:
        for first in range(start, self.size, _CHUNK_BYTES):
            yield self.read(first, first + _CHUNK_BYTES)


class _RemoteFile(File):
    remote = True

    def __init__(self, files: Files, location: str, info: Info) -> None:
        if info.size is None:
            raise StorageError(f"can't read {locations.shown(location)}: its size is not given")
        super().__init__(location, info.size, info.version)
        self._files = files

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        async def read_all(storage: Storage) -> list[bytes]:
            slots = asyncio.Semaphore(REQUESTS_AT_ONCE)

            async def read(start: int, stop: int) -> bytes:
                async with slots:
                    return await storage.read(self.location, start, stop, self.version)

            reads = [
                [
                    asyncio.create_task(read(first, min(stop, first + REQUEST_BYTES)))
                    for first in range(start, stop, REQUEST_BYTES)
                ]
                for start, stop in ranges
            ]
            await all_or_none([task for tasks in reads for task in tasks])
            return [b"".join(task.result() for task in tasks) for tasks in reads]

        pieces = self._files.call(read_all)
        if sum(map(len, pieces)) != sum(stop - start for start, stop in ranges):
            raise ChangedError.at(self.location)  # a server without versions shows it only so
        return pieces

    def _chunks(self, start: int) -> Iterator[bytes]:
        # Dropping `chunks` closes it on its loop, even while a cancelled read is unwinding.
        chunks: AsyncGenerator[bytes, None] | None = None

        async def more(storage: Storage) -> bytes:
            nonlocal chunks
            chunks = chunks or storage.chunks(self.location, start, self.version)
            pieces, size = [], 0
            while size < _CHUNK_BYTES and (piece := await anext(chunks, b"")):
                pieces.append(piece)
                size += len(piece)
            return b"".join(pieces)

        while chunk := self._files.call(more):
            start += len(chunk)
            yield chunk
        if start != self.size:
            raise ChangedError.at(self.location)


class FileObject(io.RawIOBase):
    """For a library that wants a file object. A subclass defines the reading."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position
