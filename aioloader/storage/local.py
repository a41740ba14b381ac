"""Files on local disk."""

import os
from collections.abc import Iterator

from aioloader.errors import SourceNotFoundError, StorageError

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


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


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible subfolders, and of its visible files."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name != "__MACOSX":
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


def walk(root: str, folder: str, parents: tuple[str, ...] = ()) -> Iterator[str]:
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
    for name in folders:
        yield from walk(root, prefix + name, (*parents, real))


def _storage_error(action: str, path: str, error: OSError) -> StorageError:
    kind = SourceNotFoundError if isinstance(error, FileNotFoundError) else StorageError
    return kind(f"can't {action} {path}: {error.strerror}")
