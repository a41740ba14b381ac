"""A download in progress, which a later process can take up."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from aioloader.errors import SourceNotFoundError, StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.interface import Info
from aioloader.storage.receipts import ends_agree
from aioloader.storage.router import Storage
from aioloader.storage.transfer import Transfer
from aioloader.storage.transport import ChangedError, InterruptedTransfer, Request

VERSION = 1

_UNKNOWN = Info(None, None)


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class PartialFile:
    def __init__(self, workshop: Path, location: str) -> None:
        self.path = workshop / "data"
        self._note = workshop / "source.json"
        self._location = location
        self._touched = self._raw = False
        self._transfer: Transfer | None = None

    @property
    def encoded(self) -> bool:
        return self._transfer is not None and self._transfer.encoded

    @property
    def open_ended(self) -> bool:
        return self._transfer is not None and self._transfer.info.open_ended

    @staticmethod
    def has_bytes(workshop: Path) -> bool:
        return (workshop / "source.json").exists() and (workshop / "data").stat().st_size > 0

    async def fill(self, storage: Storage, title: str | None, raw: bool) -> None:
        """`title` is the progress bar's. With `raw`, a Content-Encoding is left as it is."""
        self._raw = raw
        start, known = await shared_pool.run(self._resume_point)
        try:
            # A query may also choose the file, and the versions of two files may be equal.
            in_doubt = start and locations.shown(self._location).endswith("...")
            if in_doubt and not await ends_agree(storage, self.path, self._location, start):
                raise ChangedError.at(self._location)
            await self._append(storage, start, known, title)
        except ChangedError:
            if not start:
                raise
            await self._append(storage, 0, _UNKNOWN, title)
        except StorageError as error:
            if not start or self._touched or isinstance(error, SourceNotFoundError):
                raise
            # An expired signature, or no network, says nothing against the bytes that are here.
            raise InterruptedTransfer(str(error)) from None

    def _describe(self, info: Info) -> dict[str, object]:
        # Without its query, since a signature is secret, and is renewed.
        source = locations.shown(self._location)
        return {"version": VERSION, "source": source, "size": info.size, "tag": info.version}

    def _resume_point(self) -> tuple[int, Info]:
        with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            note = json.loads(self._note.read_bytes())
            info = Info(note["size"], note["tag"])
            note["source"] = locations.shown(note["source"])  # which once hid less
            if note == self._describe(info) and (size := self.path.stat().st_size):
                return size - 1, info  # asking for nothing would not check the version
        return 0, _UNKNOWN

    async def _append(self, storage: Storage, start: int, known: Info, title: str | None) -> None:
        import aiofiles
        from tqdm.auto import tqdm

        async with contextlib.AsyncExitStack() as stack:
            if locations.is_remote(self._location):
                request = Request(self._location, start, None, known.version, raw=self._raw)
                transfer = await storage.remote.transfer(request)
                stack.callback(transfer.close)
                read, chunk, info = transfer.chunk, await transfer.chunk(), transfer.info
                self._transfer = transfer
            else:
                chunks = storage.chunks(self._location, start, known.version)
                stack.push_async_callback(chunks.aclose)
                info = await storage.stat(self._location)
                read, chunk = lambda: anext(chunks, b""), await anext(chunks, b"")
            if start and (info[:2] != known[:2] or not chunk or self.encoded):
                raise ChangedError.at(self._location)
            await shared_pool.run(self._begin, start, info)
            opening = aiofiles.open(self.path, "ab", executor=shared_pool)
            file = await stack.enter_async_context(opening)
            units = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            bar = stack.enter_context(
                tqdm(desc=title, total=info.size, initial=start, disable=title is None, **units)  # type: ignore[call-overload]
            )
            while chunk:
                await file.write(chunk)
                await file.flush()
                bar.update(len(chunk))
                chunk = await read()
            await shared_pool.run(os.fsync, file.fileno())

    def _begin(self, start: int, info: Info) -> None:
        self._touched = True
        self._note.unlink(missing_ok=True)
        with open(self.path, "ab") as file:
            file.truncate(start)
        if info.pins_bytes and not self.encoded:  # an encoded body can't be asked for in part
            self._note.write_text(json.dumps(self._describe(info)))
