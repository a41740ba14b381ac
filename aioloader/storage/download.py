"""`download`: where a file goes, and making it appear whole or not at all."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.errors import StorageError
from aioloader.runtime import loops
from aioloader.runtime.threads import shared_pool
from aioloader.storage import archives, locations
from aioloader.storage.cache import default_folder
from aioloader.storage.local import translated
from aioloader.storage.options import Options
from aioloader.storage.partial import PartialFile, sha256_of
from aioloader.storage.router import Storage
from aioloader.storage.transport import InterruptedTransfer

_RECEIPT_VERSION = 1
_LOCK_POLL_SECONDS = 0.05


async def download(
    url: str | os.PathLike[str],
    dest: str | os.PathLike[str] | None = None,
    sha256: str | None = None,
    extract: bool = False,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Path:
    """Fetch a file once, and give its path or, with `extract`, that of its unpacked folder.

    `dest` is a file, or a folder to put it in. A file that is already there is kept, unless it
    fails `sha256`. After a cancellation or a lost connection, the next call goes on where this
    one stopped.
    """
    location = locations.normalise(url)
    if locations.is_remote(location):
        locations.check_remote(location)
    elif not os.path.lexists(location):  # noqa: ASYNC240
        locations.check_remote(os.fsdecode(url))  # most likely a mistyped URL
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", str(sha256).strip()):
        raise ValueError(f"sha256 must be 64 hexadecimal digits, not {sha256!r}")
    job = _Job(
        location,
        _choose_places(location, dest, arguments.flag("extract", extract)),
        sha256 and sha256.strip().lower(),
        Options.parse(storage_options),
        arguments.flag("progress", progress),
    )
    return await loops.run_on(loops.background.loop, job.run())


class _Places(NamedTuple):
    file: Path
    folder: Path | None
    """Where to unpack it."""
    keeps_file: bool

    @property
    def workshop(self) -> Path:
        """On the same file system as the result, so that a rename can finish the job."""
        beside = self.file.parent
        if not (self.keeps_file or beside.is_dir()):
            beside = beside.parent
        return beside / f".aioloader-{_digest(self.file)}.part"


def _choose_places(location: str, dest: Any, extract: bool) -> _Places:
    path = locations.split(location).plain_path
    name = re.split(r"[/\\]", path.rstrip("/"))[-1].replace("\0", "").lstrip(".") or "download"
    if dest is None:
        target, is_folder = default_folder() / "downloads" / _digest(location), True
    elif locations.is_remote(place := locations.normalise(dest)):
        raise ValueError(f"dest must be a local path, not {locations.shown(place)}")
    else:
        target = Path(place)
        is_folder = target.is_dir() or os.fsdecode(dest).endswith(("/", os.sep))
    if not extract:
        return _Places(target / name if is_folder else target, None, keeps_file=True)
    if not is_folder and (stem := archives.SUFFIX.sub("", target.name)) not in ("", target.name):
        return _Places(target, target.with_name(stem), keeps_file=True)
    return _Places(target / name, target, keeps_file=False)


class _Job(NamedTuple):
    location: str
    places: _Places
    sha256: str | None
    options: Options
    progress: bool

    async def run(self) -> Path:
        result = self.places.folder or self.places.file
        with translated(f"download {locations.shown(self.location)} to", result):
            if not await shared_pool.run(self._is_done):
                async with _locked(self.places.workshop) as workshop:
                    if not await shared_pool.run(self._is_done):  # another process did it
                        await self._complete(workshop)
        return result

    @property
    def _receipt(self) -> str:
        """A folder can't be hashed, so a file of this name in it says what was unpacked there."""
        return f".aioloader-{_digest(self.location)}.json"

    def _has_file(self) -> bool:
        file = self.places.file
        return file.is_file() and (self.sha256 is None or self.sha256 == sha256_of(file))

    def _is_done(self) -> bool:
        if self.places.folder is None:
            return self._has_file()
        try:
            unpacked = json.loads((self.places.folder / self._receipt).read_bytes())["sha256"]
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return False
        return self.sha256 in (None, unpacked)

    async def _complete(self, workshop: Path) -> None:
        file, source = self.places.file, locations.shown(self.location)
        if not await shared_pool.run(self._has_file):
            partial = PartialFile(workshop, self.location)
            async with Storage(self.options) as storage:
                await partial.fill(storage, file.name if self.progress else None)
            if (
                self.sha256
                and (found := await shared_pool.run(sha256_of, partial.path)) != self.sha256
            ):
                raise StorageError(
                    f"{source} fails its checksum: its sha256 is {found}, not {self.sha256}"
                )
            file = partial.path
        if self.places.folder is not None:
            await _until_stopped(self._unpack, file, workshop / "unpacked", self.places.folder)
        if self.places.keeps_file:
            await shared_pool.run(os.replace, file, self.places.file)

    def _unpack(self, archive: Path, scratch: Path, folder: Path, stop: threading.Event) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        archives.unpack(
            archive, self.places.file.name, scratch, locations.shown(self.location), stop
        )
        note = {"version": _RECEIPT_VERSION, "sha256": self.sha256 or sha256_of(archive)}
        if stop.is_set():
            return
        (scratch / self._receipt).unlink(missing_ok=True)  # the archive may have put a link there
        (scratch / self._receipt).write_text(json.dumps(note))
        (folder / self._receipt).unlink(missing_ok=True)
        archives.merge(scratch, folder, last=self._receipt)


async def _until_stopped(work: Callable[..., None], *given: Any) -> None:
    """A cancellation waits for the thread, whose files are about to be removed or unlocked."""
    stop = threading.Event()
    job = asyncio.ensure_future(shared_pool.run(work, *given, stop))
    try:
        await asyncio.wait([job])
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(job, return_exceptions=True)
        raise
    job.result()


def _digest(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


@contextlib.asynccontextmanager
async def _locked(workshop: Path) -> AsyncIterator[Path]:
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
