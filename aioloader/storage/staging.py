"""Files that appear whole or not at all, on disk or in a bucket."""

import os
import tempfile
import uuid
from pathlib import Path

from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.local import translated
from aioloader.storage.router import Storage


def check_writable(location: str) -> None:
    read_only = (*locations.WEB_SCHEMES, locations.HUB_SCHEME)
    if locations.split(location).scheme in read_only or len(locations.links(location)) > 1:
        raise ValueError(
            f"can't write to {locations.shown(location)}: give a path, or a bucket's URL"
        )


class StagedFile:
    """Its bytes go to `path` first. On disk that is beside the target, and hidden from readers."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._remote = locations.is_remote(location)
        folder = tempfile.gettempdir() if self._remote else os.path.dirname(location)
        self.path = Path(folder, f".aioloader-{uuid.uuid4().hex}.part")

    async def publish(self, storage: Storage) -> None:
        if self._remote:
            await storage.remote.upload(self.location, self.path)
            await shared_pool.run(self.discard)
        else:
            await shared_pool.run(self._move_into_place)

    def _move_into_place(self) -> None:
        with translated("write", self.location):
            with open(self.path, "rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
            os.replace(self.path, self.location)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


async def write(storage: Storage, location: str, data: bytes) -> None:
    staged = StagedFile(location)
    try:
        with translated("write", locations.shown(location)):
            await shared_pool.run(staged.path.write_bytes, data)
        await staged.publish(storage)
    except BaseException:
        staged.discard()
        raise


def discard_all(folder: Path) -> None:
    """What killed writers left. Nobody may be writing there."""
    for path in folder.glob(".aioloader-*.part"):
        if not path.is_dir():  # that is an unfinished download
            path.unlink(missing_ok=True)


async def remove(storage: Storage, location: str) -> None:
    if locations.is_remote(location):
        return await storage.remote.remove(location)
    with translated("remove", location):
        return await shared_pool.run(os.remove, location)
