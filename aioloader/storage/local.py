"""Files on local disk."""

import contextlib
import itertools
import os
import threading
from collections.abc import AsyncGenerator, Iterator

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage.interface import Info, is_hidden
from aioloader.storage.transport import ChangedError

_PAGE = 10_000
_CHUNK_BYTES = 1024 * 1024
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_seeking = threading.Lock()


def read_file(path: str) -> bytes:
    # Every system call gives up the GIL and queues for it again, and `open().read()` makes more.
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            size = os.fstat(descriptor).st_size
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _storage_error("read", path, error) from error


def read_at(descriptor: int, start: int, stop: int) -> bytes:
    """Cut short at the end of the file. Threads and forked processes may share the descriptor."""
    if not hasattr(os, "pread"):
        with _seeking:
            os.lseek(descriptor, start, os.SEEK_SET)
            return os.read(descriptor, stop - start)
    data = os.pread(descriptor, stop - start, start)
    if 0 < len(data) < stop - start:  # one call gives at most 2 GiB
        data += read_at(descriptor, start + len(data), stop)
    return data


def write_at(descriptor: int, start: int, data: bytes) -> None:
    rest = memoryview(data)
    with _seeking:
        os.lseek(descriptor, start, os.SEEK_SET)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible subfolders, and of its visible files."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_hidden(entry.name):
                    if entry.is_dir():
                        folders.append(entry.name)
                    # Reading a pipe or a device could block for ever. A broken link is listed,
                    # so that it fails by name.
                    elif entry.is_file() or not os.path.exists(entry.path):
                        files.append(entry.name)
    except OSError as error:
        raise _storage_error("list", folder, error) from error
    folders.sort()
    files.sort()
    return folders, files


def walk(
    root: str, folder: str, depth: int | None = None, parents: tuple[str, ...] = ()
) -> Iterator[str]:
    """Paths relative to `root` of the visible files under `folder`, in a fixed order.

    Links are followed, except those that lead back into a folder that is being walked.
    """
    real = os.path.realpath(os.path.join(root, folder))
    parents = parents or ((os.path.realpath(root),) if folder else ())
    if real in parents:
        return
    folders, files = list_folder(os.path.join(root, folder))
    prefix = os.path.join(folder, "")
    for name in files:
        yield prefix + name
    for name in folders if depth != 1 else ():
        yield from walk(root, prefix + name, depth and depth - 1, (*parents, real))


class LocalStore:
    async def list(
        self, folder: str, depth: int | None = None, folders: bool = False
    ) -> AsyncGenerator[list[str], None]:
        paths = (path.replace(os.sep, "/") for path in walk(folder, "", depth))
        while page := await shared_pool.run(lambda: [*itertools.islice(paths, _PAGE)]):
            yield page

    async def stat(self, location: str) -> Info:
        with translated("read", location):
            return info_from(await shared_pool.run(os.stat, location))

    async def read(
        self, location: str, start: int = 0, stop: int | None = None, version: str | None = None
    ) -> bytes:
        return await shared_pool.run(_read_range, location, start, stop, version)

    async def chunks(
        self, location: str, start: int = 0, version: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        import aiofiles

        version = version or (await self.stat(location)).version
        with translated("read", location):
            # The loop's own executor would hold up the exit if a network mount hung.
            async with aiofiles.open(location, "rb", buffering=0, executor=shared_pool) as file:
                await file.seek(start)
                while True:
                    chunk = await file.read(_CHUNK_BYTES)
                    if (await self.stat(location)).version != version:
                        raise ChangedError.at(location)
                    if not chunk:
                        return
                    yield chunk


def info_from(status: os.stat_result) -> Info:
    return Info(status.st_size, f"{status.st_mtime_ns}-{status.st_size}")


def identity_from(status: os.stat_result) -> str:
    """Tools that keep the modification time, such as `cp -p`, can't keep the last two of these."""
    return f"{status.st_mtime_ns}-{status.st_size}-{status.st_ctime_ns}-{status.st_ino}"


def _read_range(path: str, start: int, stop: int | None, version: str | None) -> bytes:
    with translated("read", path), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        end = status.st_size if stop is None else min(stop, status.st_size)
        file.seek(start)
        data = file.read(max(0, end - start))
        if version not in (None, info_from(os.fstat(file.fileno())).version):
            raise ChangedError.at(path)
        return data


@contextlib.contextmanager
def translated(action: str, path: object) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except OSError as error:
        if isinstance(error, StorageError):
            raise
        raise _storage_error(action, path, error) from error


def _storage_error(action: str, path: object, error: OSError) -> StorageError:
    kind = SourceNotFoundError if isinstance(error, FileNotFoundError) else StorageError
    return kind(f"can't {action} {path}: {error.strerror or error}")
