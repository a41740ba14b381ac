"""Which URL a downloaded file came from, since its name doesn't tell.

Receipts are kept in the cache folder, so that the user's folders hold nothing but the data. A
file without a valid one is compared with the URL's.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from aioloader.errors import StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.cache import default_folder
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.storage.secrets import without_secrets

VERSION = 1

_SAMPLE_BYTES = 64 * 1024


def digest(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


class Receipt(NamedTuple):
    """It holds digests, since a URL may hold secrets."""

    url: str
    unsigned_url: str
    """It stays the same when a signature is renewed."""
    open_ended: bool = False
    """The file may have been cut short unseen."""

    @classmethod
    def of(cls, location: str, options: Options) -> "Receipt":
        server = options.servers_of(location)
        unsigned = without_secrets(location) if locations.is_remote(location) else location
        return cls(digest(server + location), digest(server + unsigned))


def _place(file: Path) -> Path:
    return default_folder() / "receipts" / f"{digest(os.path.realpath(file))}.json"


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def read(file: Path) -> Receipt | None:
    """The file's receipt, unless the file has changed since. It blocks."""
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        note = json.loads(_place(file).read_bytes())
        if note["version"] == VERSION and note["file"] == _stamp(file):
            return Receipt(*(note[name] for name in Receipt._fields))
    return None


def write(file: Path, receipt: Receipt, content: Path | None = None) -> None:
    """`content` is about to be renamed to `file`. It blocks."""
    with contextlib.suppress(OSError):  # it only saves a comparison
        note = {"version": VERSION, "file": _stamp(content or file), **receipt._asdict()}
        (place := _place(file)).parent.mkdir(parents=True, exist_ok=True)
        place.write_text(json.dumps(note))


async def ends_agree(storage: Storage, file: Path, location: str, size: int) -> bool:
    """Whether the two agree at the start and at the end of their first `size` bytes."""
    for start in {0, max(0, size - _SAMPLE_BYTES)}:
        span = start, min(size, start + _SAMPLE_BYTES)
        if await storage.read(location, *span) != await storage.read(str(file), *span):
            return False
    return True


async def looks_the_same(file: Path, location: str, options: Options) -> bool | None:
    """Whether the sizes and the ends agree. None if the server doesn't say."""
    with contextlib.suppress(StorageError):
        async with Storage(dataclasses.replace(options, retries=1)) as storage:
            size = (await storage.stat(str(file))).size or 0
            same_size = (await storage.stat(location)).size in (size, None)
            return same_size and await ends_agree(storage, file, location, size)
    return None


async def equals(file: Path, location: str, options: Options) -> bool:
    """Whether every byte agrees. It stops at the first that doesn't."""
    async with Storage(options) as storage, contextlib.aclosing(storage.chunks(location)) as chunks:
        start = 0
        async for chunk in chunks:
            if chunk != await storage.read(str(file), start, start + len(chunk)):
                return False
            start += len(chunk)
    return start == await shared_pool.run(os.path.getsize, file)
