"""`Storage`: one `Store` for every kind of location."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, Self

from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.cached import CachedStore
from aioloader.storage.interface import Info, Store
from aioloader.storage.local import LocalStore
from aioloader.storage.options import Options
from aioloader.storage.remote import RemoteStore


class Storage:
    """Connects on first need, and stays on that loop until `close`. It can then be used again.

    Datasets use it on one of our own loops, where no training step can make a deadline pass.
    """

    def __init__(self, options: Options, cache: DiskCache | None = None) -> None:
        if not isinstance(cache, DiskCache | None):
            raise TypeError(f"cache must be an al.DiskCache(folder, max_bytes), not {cache!r}")
        self.options, self.cache = options, cache
        self._local = LocalStore()
        self._remote: tuple[asyncio.AbstractEventLoop, RemoteStore] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.options, self.cache)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        remote, self._remote = self._remote, None
        if remote is not None and remote[0] is asyncio.get_running_loop():
            await remote[1].close()

    @property
    def remote(self) -> RemoteStore:
        loop, options, cache = asyncio.get_running_loop(), self.options, self.cache
        if self._remote is None or self._remote[0] is not loop:  # a forked child has a new loop
            self._remote = loop, CachedStore(options, cache) if cache else RemoteStore(options)
        return self._remote[1]

    def server(self, location: str) -> object:
        """What, besides a location, decides which bytes it gives. It may be secret."""
        if not locations.is_remote(location):
            return None
        return [self.options.servers_of(location), self.cache is None or self.cache.validate]

    def _store(self, location: str) -> Store:
        return self.remote if locations.is_remote(location) else self._local

    def list(
        self, folder: str, depth: int | None = None, folders: bool = False
    ) -> AsyncGenerator[list[str], None]:
        return self._store(folder).list(folder, depth, folders)

    async def stat(self, location: str) -> Info:
        return await self._store(location).stat(location)

    async def read(
        self, location: str, start: int = 0, stop: int | None = None, version: str | None = None
    ) -> bytes:
        return await self._store(location).read(location, start, stop, version)

    def chunks(
        self, location: str, start: int = 0, version: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        return self._store(location).chunks(location, start, version)
