"""The folder that caches share: its lock, the count of its bytes, and its unused recipes."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

VERSION = 1
INDEX = "index"

_RECIPE = re.compile(r"[0-9a-f]{32}")
_PATIENCE_SECONDS = 10.0
_COUNT_BYTES = 8


def try_lock(descriptor: int, shared: bool = False) -> bool:
    """The system lets go of it when its process ends, however that happens."""
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def recipes_in(folder: Path) -> Path:
    return folder / f"samples-v{VERSION}"


class LockedFolder:
    """What a writer may do while it holds the lock. Readers take none."""

    def __init__(self, root: Path, descriptor: int) -> None:
        self._root, self._descriptor = root, descriptor

    @property
    def used(self) -> int:
        """It is raised before each write, so a kill leaves it too high until the next `recount`."""
        return int.from_bytes(os.pread(self._descriptor, _COUNT_BYTES, 0), "little")

    def set_used(self, size: int) -> None:
        os.pwrite(self._descriptor, size.to_bytes(_COUNT_BYTES, "little"), 0)

    def recount(self) -> None:
        self.set_used(_COUNT_BYTES + sum(map(_bytes_in, self._recipes())))

    def remove_unused(self, keep: Path, most: int) -> None:
        """Remove recipes that no process has open, the longest unused first, until the folder
        holds at most `most` bytes."""
        for recipe in sorted(set(self._recipes()) - {keep}, key=_last_used):
            if self.used <= most:
                break
            with contextlib.suppress(PermissionError), open(recipe / INDEX, "ab") as index:
                if try_lock(index.fileno()):
                    shutil.rmtree(recipe)
                    self.recount()

    def _recipes(self) -> list[Path]:
        named = (path for path in self._root.iterdir() if _RECIPE.fullmatch(path.name))
        return [path for path in named if path.is_dir() and not path.is_symlink()]


@contextlib.contextmanager
def locked(root: Path) -> Iterator[LockedFolder]:
    """A `TimeoutError` if the holder is stuck, as under a debugger."""
    import fcntl

    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(root / "lock", flags, 0o666)
    except FileNotFoundError:
        root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(root / "lock", flags, 0o666)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError("another process keeps it locked")
            time.sleep(0.001)
        try:
            yield LockedFolder(root, descriptor)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile has the descriptor
    finally:
        os.close(descriptor)


def _bytes_in(recipe: Path) -> int:
    return sum(path.lstat().st_size for path in recipe.iterdir())


def _last_used(recipe: Path) -> float:
    try:
        return (recipe / INDEX).stat().st_mtime
    except FileNotFoundError:
        return 0.0
