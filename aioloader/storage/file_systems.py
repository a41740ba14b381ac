"""fsspec's file systems as a `Transport`."""

import contextlib
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from aioloader.errors import StorageError
from aioloader.runtime.threads import ThreadPool
from aioloader.storage import locations
from aioloader.storage.interface import Info, visible
from aioloader.storage.mounts import Mounts
from aioloader.storage.options import Options
from aioloader.storage.transport import Failure, Reply, Request, Unchanged

T = TypeVar("T")

_SHORTEST_SECRET = 4

_threads = ThreadPool("aioloader-fsspec", max_threads=16)
"""Apart from the shared pool, which a file system that hangs would fill."""


class FileSystems:
    """Every call is made on a thread. An async file system passes it on to fsspec's own loop."""

    times_itself = True  # nothing shows a call's progress, so only the whole `timeout` applies

    def __init__(self, options: Options) -> None:
        self._options = options
        self._mounts = Mounts(options.cloud)

    async def close(self) -> None:
        _threads.submit(self._mounts.close)

    async def request(self, request: Request, keep_alive: bool) -> Reply:
        reply = _Reply(self, request, self._mounts.read(request))
        try:
            reply.first = await reply.chunk()
        except BaseException:
            reply.close()
            raise
        return reply

    async def list(
        self, folder: str, depth: int | None, folders: bool
    ) -> AsyncGenerator[list[str], None]:
        def listed() -> list[str]:
            return visible(self._mounts.find(folder, depth), depth, folders)

        if page := await self.call(folder, listed):
            yield page

    async def upload(self, location: str, path: Path) -> None:
        await self.call(location, lambda: self._mounts.upload(location, path))

    async def remove(self, location: str) -> None:
        await self.call(location, lambda: self._mounts.remove(location))

    async def call(self, location: str, work: Callable[[], T]) -> T:
        try:
            return await _threads.run(work)
        except (Failure, StorageError, Unchanged):
            raise
        except Exception as error:  # each file system has errors of its own
            failure = self._failure(error, location)
        raise failure

    def _failure(self, error: Exception, location: str) -> Failure:
        reason = f"{type(error).__name__}: {error}"
        secrets = {*_texts_in(self._options.cloud), *_secrets_in(location)}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                reason = reason.replace(secret, "...")
        if isinstance(error, ConnectionError | TimeoutError):
            return Failure.dropped(reason)
        return Failure(reason, missing=isinstance(error, FileNotFoundError))


class _Reply:
    whole = encoded = False

    def __init__(
        self,
        owner: FileSystems,
        request: Request,
        pieces: Generator[tuple[Info, bytes], None, None],
    ) -> None:
        self._owner, self._location, self._pieces = owner, request.location, pieces
        self.info, self.start, self.first = Info(None, None), request.start, b""
        self._reading = threading.Lock()  # an abandoned read may still be running at `close`

    async def chunk(self) -> bytes:
        first, self.first = self.first, b""
        return first or await self._owner.call(self._location, self._next)

    def _next(self) -> bytes:
        with self._reading:
            self.info, data = next(self._pieces, (self.info, b""))
            return data

    def close(self) -> None:
        def close() -> None:
            with self._reading, contextlib.suppress(Exception):
                self._pieces.close()

        _threads.submit(close)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(inner)


def _secrets_in(location: str) -> Iterator[str]:
    for link in locations.links(location):
        user = link.partition("://")[2].rpartition("@")[0]
        for secret in (user, user.partition(":")[2], link.partition("?")[2]):
            yield from (secret, unquote(secret))
