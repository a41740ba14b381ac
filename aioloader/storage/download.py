"""`download`: a URL's own file, which appears whole or not at all."""

import asyncio
import contextlib
import gzip
import json
import os
import re
import shutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.errors import StorageError, printable
from aioloader.runtime import edge, loops
from aioloader.runtime.threads import shared_pool
from aioloader.storage import archives, locations, receipts
from aioloader.storage.local import translated
from aioloader.storage.options import Options
from aioloader.storage.partial import PartialFile, sha256_of
from aioloader.storage.places import Places, choose_places, locked
from aioloader.storage.receipts import Receipt
from aioloader.storage.router import Storage

_MARK_VERSION = 1


@edge.any_loop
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

    `dest` is a file, or a folder to put it in. A file that is already there is kept if it is this
    URL's, and replaced if it fails `sha256`. Another URL's file is an error. After a cancellation
    or a lost connection, the next call goes on where this one stopped.
    """
    location = locations.normalise(url)
    if locations.is_remote(location):
        if not locations.is_fsspec(location):
            locations.check_remote(location)
    elif not os.path.lexists(location):  # noqa: ASYNC240
        locations.check_remote(os.fsdecode(url))  # most likely a mistyped URL
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", str(sha256).strip()):
        raise ValueError(f"sha256 must be 64 hexadecimal digits, not {sha256!r}")
    job = _Job(
        location,
        choose_places(location, dest, arguments.flag("extract", extract)),
        sha256 and sha256.strip().lower(),
        Options.parse(storage_options),
        arguments.flag("progress", progress),
    )
    return await loops.run_on(loops.background.loop, job.run())


class _Job(NamedTuple):
    location: str
    places: Places
    sha256: str | None
    options: Options
    progress: bool

    async def run(self) -> Path:
        result = self.places.folder or self.places.file
        with translated(f"download {locations.shown(self.location)} to", result):
            if not await self._is_done():
                async with locked(self.places.workshop) as workshop:
                    if not await self._is_done():  # another process did it
                        await self._complete(workshop)
        return result

    @property
    def _mark(self) -> str:
        """A folder can't be hashed, so a file of this name in it says what was unpacked there."""
        return f".aioloader-{receipts.digest(self.location)}.json"

    async def _is_done(self) -> bool:
        if self.places.folder is None:
            return await self._has_file()
        try:
            mark = json.loads(await shared_pool.run((self.places.folder / self._mark).read_bytes))
            return self.sha256 == mark["sha256"] if self.sha256 else not mark.get("open_ended")
        except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError):
            return False

    async def _has_file(self) -> bool:
        """Whether this URL's file is there. It raises rather than take or replace another's."""
        file, ours = self.places.file, Receipt.of(self.location, self.options)
        if not await shared_pool.run(file.is_file):
            return False
        found = await shared_pool.run(receipts.read, file)
        of_another_url = found is not None and found.unsigned_url != ours.unsigned_url
        if self.sha256:
            same: bool | None = self.sha256 == await shared_pool.run(sha256_of, file)
            if not same and not (of_another_url and self.places.named_by_url):
                return False
        elif of_another_url:
            same = await receipts.equals(file, self.location, self.options)
        elif found is not None and found.open_ended:
            return False
        elif found == ours or file.parent.name == receipts.digest(self.location):
            return True
        else:
            same = await receipts.looks_the_same(file, self.location, self.options)
        if same:
            await shared_pool.run(receipts.write, file, ours)
        elif same is False and self.places.keeps_file:
            whose = "came from another URL than" if of_another_url else "is there, and differs from"
            raise StorageError(
                f"{file} {whose} {locations.shown(self.location)}. Give this download a dest of "
                "its own, or remove the file"
            )
        return same is not False

    async def _complete(self, workshop: Path) -> None:
        file, folder = self.places.file, self.places.folder
        open_ended = False
        if folder is None or not await self._has_file():
            partial = await self._fetch(workshop)
            file, open_ended = partial.path, partial.open_ended and not self.sha256
        if folder is not None:
            await _until_stopped(self._unpack, file, workshop / "unpacked", folder, open_ended)
        if self.places.keeps_file and file != self.places.file:
            receipt = Receipt.of(self.location, self.options)._replace(open_ended=open_ended)
            await shared_pool.run(receipts.write, self.places.file, receipt, file)
            await shared_pool.run(os.replace, file, self.places.file)

    async def _fetch(self, workshop: Path) -> PartialFile:
        """Servers label a .gz file as encoded with gzip, though the file is what is meant.

        So its name says whether to undo a Content-Encoding, and if the result is wrong, the other
        way is tried.
        """
        partial, source = PartialFile(workshop, self.location), locations.shown(self.location)
        title = printable(self.places.file.name) if self.progress else None
        is_gzip = locations.split(self.location).path.lower().endswith((".gz", ".tgz", ".gzip"))
        hashes = []
        async with Storage(self.options) as storage:
            for raw in (is_gzip, not is_gzip):
                await partial.fill(storage, title, raw)
                if self.sha256:
                    hashes.append(await shared_pool.run(sha256_of, partial.path))
                    if hashes[-1] == self.sha256:
                        return partial
                elif not (raw and partial.encoded) or await shared_pool.run(
                    _is_gzip_once, partial.path
                ):
                    return partial
                if not partial.encoded:
                    break
        raise StorageError(
            f"{source} fails its checksum: its sha256 is {hashes[0]}, not {self.sha256}"
        )

    def _unpack(
        self, archive: Path, scratch: Path, folder: Path, open_ended: bool, stop: threading.Event
    ) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        source, mark = locations.shown(self.location), self._mark
        archives.unpack(
            archive, self.places.file.name, scratch, source, stop, self.options.max_bytes
        )
        note = {"version": _MARK_VERSION, "sha256": self.sha256 or sha256_of(archive)}
        if stop.is_set():
            return
        marks = {path.name for path in folder.glob(".aioloader-*.json")}
        if marks and mark not in marks and (clash := archives.first_clash(scratch, folder)):
            raise StorageError(
                f"{source} would replace {clash} with other bytes, in a folder that holds another "
                "URL's archive. Give this download a dest of its own"
            )
        (scratch / mark).unlink(missing_ok=True)  # the archive may have put a link there
        (scratch / mark).write_text(json.dumps(note | {"open_ended": open_ended}))
        (folder / mark).unlink(missing_ok=True)
        archives.merge(scratch, folder, last=mark)


def _is_gzip_once(path: Path) -> bool:
    """False if a server has compressed the .gz file again on the way."""
    with contextlib.suppress(gzip.BadGzipFile), gzip.open(path) as content:
        return content.read(2) != b"\x1f\x8b"
    return False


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
