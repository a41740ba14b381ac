"""A remote store behind a disk cache."""

import contextlib
from collections.abc import AsyncGenerator

from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.interface import Content, Info
from aioloader.storage.options import Options
from aioloader.storage.remote import RemoteStore
from aioloader.storage.transport import ChangedError, Failure, Request, Unchanged

_BLOCK_BYTES = 4 * 1024 * 1024


class CachedStore(RemoteStore):
    """An entry is one range of one file. What is read in sequence is kept in blocks, so a file
    that was left half read, or that is larger than the cache, is no special case."""

    def __init__(self, options: Options, cache: DiskCache) -> None:
        super().__init__(options)
        self._cache = cache
        self._servers: dict[str, str] = {}
        self._opened = False

    async def close(self) -> None:
        await super().close()
        await self._cache._tally()

    async def fetch(self, request: Request) -> Content:
        kept = await self._kept(request)
        if kept is None or not self._is_current(kept, request.version):
            try:
                unless = None if kept is None else kept.info.version
                content = await super().fetch(request._replace(unless=unless))
            except Unchanged:
                if kept is None or request.version not in (None, kept.info.version):
                    raise ChangedError.at(request.location) from None
            else:
                await self._keep(request, content)
                return content
        cap = self._options.max_bytes
        if cap is not None and request.stop is None and len(kept.data) > cap:
            raise Failure.too_large(cap).for_user("read", request.location)
        await self._cache._count("hits")
        return kept

    async def chunks(
        self, location: str, start: int = 0, version: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        info = (await self.fetch(Request(location, 0, 1, version))).info
        first = start - start % _BLOCK_BYTES
        async with contextlib.aclosing(self._blocks(location, first, info)) as blocks:
            async for block in blocks:
                if wanted := block[max(0, start - first) :]:
                    yield wanted
                first += len(block)

    async def _blocks(self, location: str, start: int, info: Info) -> AsyncGenerator[bytes, None]:
        def request() -> Request:
            return Request(location, start, start + _BLOCK_BYTES)

        while (kept := await self._kept(request())) and kept.info == info:
            await self._cache._count("hits")
            yield kept.data
            start += _BLOCK_BYTES
        if info.size is not None and start >= info.size:
            return
        pending = bytearray()
        async with contextlib.aclosing(super().chunks(location, start, info.version)) as chunks:
            while (chunk := await anext(chunks, b"")) or pending:
                pending += chunk
                if len(pending) >= _BLOCK_BYTES or not chunk:
                    block, pending = bytes(pending[:_BLOCK_BYTES]), pending[_BLOCK_BYTES:]
                    if len(block) == _BLOCK_BYTES or info.size in (None, start + len(block)):
                        await self._keep(request(), Content(block, info))  # or it was cut short
                    yield block
                    start += _BLOCK_BYTES

    def _is_current(self, kept: Content, version: str | None) -> bool:
        return not self._cache.validate if version is None else version == kept.info.version

    def _key(self, request: Request) -> str:
        scheme = locations.split(request.location).scheme
        if (server := self._servers.get(scheme)) is None:
            server = self._servers[scheme] = self._options.servers_of(request.location)
        return f"{server}\n{request.start}\n{request.stop}\n{request.location}"

    async def _kept(self, request: Request) -> Content | None:
        if not self._opened:
            await self._cache._open()
            self._opened = True
        kept = await self._cache._get(self._key(request))
        return kept if kept and self._can_keep(kept) else None

    def _can_keep(self, content: Content) -> bool:
        return content.info.version is not None or not self._cache.validate

    async def _keep(self, request: Request, content: Content) -> None:
        await self._cache._count("misses")
        if content.info.open_ended:
            self._cache._warn_once(
                "length",
                f"{locations.shown(request.location)} comes without a length, so it may be cut "
                "short, and the cache can't keep it.",
            )
        elif self._can_keep(content):
            await self._cache._put(self._key(request), content)
        else:
            self._cache._warn_once(
                "version",
                f"{locations.shown(request.location)} has no ETag or Last-Modified, so the cache "
                "can keep it only with validate=False.",
            )
