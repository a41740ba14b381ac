"""Where a download goes, and the locked folder in which it is made."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

from aioloader.runtime.threads import shared_pool
from aioloader.storage import archives, locations
from aioloader.storage.cache import default_folder
from aioloader.storage.partial import PartialFile
from aioloader.storage.receipts import digest
from aioloader.storage.transport import InterruptedTransfer

_LOCK_POLL_SECONDS = 0.05


class Places(NamedTuple):
    """Where the file goes, and what is unpacked from it."""

    file: Path
    folder: Path | None
    """Where to unpack it."""
    keeps_file: bool
    named_by_url: bool = False

    @property
    def workshop(self) -> Path:
        """On the same file system as the result, so that a rename can finish the job."""
        beside = self.file.parent
        if not (self.keeps_file or beside.is_dir()):
            beside = beside.parent
        return beside / f".aioloader-{digest(self.file)}.part"


def choose_places(location: str, dest: Any, extract: bool) -> Places:
    path = locations.split(location).plain_path
    name = re.split(r"[/\\]", path.rstrip("/"))[-1].replace("\0", "").lstrip(".") or "download"
    if dest is None:
        target, is_folder = default_folder() / "downloads" / digest(location), True
    elif locations.is_remote(place := locations.normalise(dest)):
        raise ValueError(f"dest must be a local path, not {locations.shown(place)}")
    else:
        target = Path(place)
        is_folder = target.is_dir() or os.fsdecode(dest).endswith(("/", os.sep))
    if not extract:
        return Places(target / name if is_folder else target, None, True, named_by_url=is_folder)
    if not is_folder and (stem := archives.SUFFIX.sub("", target.name)) not in ("", target.name):
        return Places(target, target.with_name(stem), keeps_file=True)
    return Places(target / name, target, keeps_file=False)


@contextlib.asynccontextmanager
async def locked(workshop: Path) -> AsyncIterator[Path]:
    """Ranks all ask for the same file at once. The folder stays only if there is work to resume."""
    from filelock import FileLock, Timeout

    lock = FileLock(workshop / "lock", thread_local=False)
    while True:
        with contextlib.suppress(Timeout, FileNotFoundError):  # its holder may be removing it
            workshop.mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
            lock.acquire(blocking=False)
            break
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    resumable = False
    try:
        yield workshop
    except (InterruptedTransfer, asyncio.CancelledError):
        resumable = PartialFile.has_bytes(workshop)
        raise
    finally:
        try:
            if not resumable:
                await shared_pool.run(_remove, workshop)
        finally:
            lock.release()


def _remove(workshop: Path) -> None:
    """The lock's file goes last, since the next process may start as soon as it has."""
    shutil.rmtree(workshop / "unpacked", ignore_errors=True)
    with contextlib.suppress(OSError):
        for path in sorted(workshop.iterdir(), key=lambda path: path.name == "lock"):
            path.unlink()
        workshop.rmdir()
