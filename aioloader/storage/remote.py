"""Web servers, object stores and fsspec's file systems as a `Store`."""

import asyncio
import contextlib
import functools
import itertools
import weakref
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from aioloader.runtime.lanes import holding
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.copies import Copies, Copy
from aioloader.storage.hedging import HedgedTransfer
from aioloader.storage.hosts import Hosts
from aioloader.storage.index_pages import list_web_folder
from aioloader.storage.interface import Content, Info
from aioloader.storage.local import translated
from aioloader.storage.options import DEFAULT_MAX_BYTES, Options
from aioloader.storage.pacing import HedgeBudget
from aioloader.storage.transfer import Link, Transfer
from aioloader.storage.transport import Failure, Request, Transport
from aioloader.storage.watchdog import Watchdog

if TYPE_CHECKING:
    from aioloader.storage.cloud import Cloud
    from aioloader.storage.file_systems import FileSystems
    from aioloader.storage.hub import Hub
    from aioloader.storage.web import Web

T = TypeVar("T", bound=Transport)

_CHUNK_BYTES = 1024 * 1024

# aiohttp complains if the collector reaches a session before the dataset's `close` does.
_open_transports: set[Transport] = set()


class RemoteStore:
    """Lives on one loop, from its first request until `close`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._transports: dict[object, Transport] = {}
        self._starting = asyncio.Lock()
        self._hosts = Hosts(options.per_host)
        self._tickets = itertools.count()
        self._hedges = HedgeBudget() if options.hedge else None
        self._watchdog = Watchdog()
        self._copies = Copies()
        self._probes: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def close(self) -> None:
        self._copies = Copies()
        while self._transports:
            _, transport = self._transports.popitem()
            await transport.close()
            _open_transports.discard(transport)

    async def list(
        self, folder: str, depth: int | None = None, folders: bool = False
    ) -> AsyncGenerator[list[str], None]:
        if locations.is_fsspec(folder):
            pages = (await self._transport(_load_fsspec)).list(folder, depth, folders)
        elif (scheme := locations.check_remote(folder).scheme) in locations.WEB_SCHEMES:
            pages = list_web_folder(folder, depth, folders, self._read_index_page)
        elif scheme == locations.HUB_SCHEME:
            hub = await self._transport(_load_hub)
            pages = hub.list(folder, depth, folders, self._read_index_page)
        else:
            cloud = await self._transport(_load_cloud)
            pages = cloud.list(folder, depth, folders, self._read_index_page)
        try:
            async with contextlib.aclosing(pages):
                async for page in pages:
                    yield page
            return
        except Failure as failure:
            error = failure.for_user("list", folder)
        raise error

    async def upload(self, location: str, path: Path) -> None:
        try:
            await (await self._writer(location)).upload(location, path)
        except Failure as failure:
            raise failure.for_user("write", location) from None

    async def remove(self, location: str) -> None:
        try:
            await (await self._writer(location)).remove(location)
        except Failure as failure:
            raise failure.for_user("remove", location) from None

    async def _writer(self, location: str) -> "Cloud | FileSystems":
        if locations.is_fsspec(location):
            return await self._transport(_load_fsspec)
        return await self._transport(_load_cloud)

    async def _read_index_page(self, location: str) -> bytes:
        return (await RemoteStore.fetch(self, Request(location))).data  # never from a cache

    async def stat(self, location: str) -> Info:
        # Not HEAD, which a URL that was signed for GET refuses.
        return (await self.fetch(Request(location, 0, 1))).info

    async def current(self, location: str) -> Info:
        """As `stat`, but a copy from a host without ranges isn't kept to answer later requests."""
        try:
            return await self.stat(location)
        finally:
            self._copies.discard(location)

    async def read(
        self, location: str, start: int = 0, stop: int | None = None, version: str | None = None
    ) -> bytes:
        if stop is not None and stop <= start:
            return b""
        return (await self.fetch(Request(location, start, stop, version))).data

    async def chunks(
        self, location: str, start: int = 0, version: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        if copy := self._copies.get(location):
            Request(location, version=version).check_version(copy.info.version)
            while chunk := await copy.read(start, start + _CHUNK_BYTES):
                start += len(chunk)
                yield chunk
            return
        with contextlib.closing(
            await self.transfer(Request(location, start, None, version))
        ) as transfer:
            while chunk := await transfer.chunk():
                yield chunk

    async def transfer(self, request: Request) -> Transfer:
        """As `chunks`, for a reader that also needs the size and version that come with them."""
        link = await self._link(request.location)
        return Transfer(link, request, next(self._tickets), self._options.max_bytes)

    async def fetch(self, request: Request) -> Content:
        link = await self._link(request.location)
        if request.ranged and not link.host.honours_ranges:
            # One at a time, in case each would bring the whole file.
            async with self._probing(request):
                if not (link.host.honours_ranges or self._copies.get(request.location)):
                    return await self._probe(link, request)
        if copy := self._copies.get(request.location):
            return await _read_copy(copy, request)

        cap = (self._options.max_bytes or DEFAULT_MAX_BYTES) if request.stop is None else None
        content = await HedgedTransfer(link, request, next(self._tickets), cap, self._hedges).read()
        if content.info.size is not None or not request.ranged:
            return content
        # A host that gives ranges of other files sends an encoded one whole, and of unknown size.
        async with self._probing(request):
            copy = self._copies.get(request.location)
            return await (_read_copy(copy, request) if copy else self._probe(link, request))

    def _probing(self, request: Request) -> contextlib.AbstractAsyncContextManager[None]:
        return holding(self._probes.setdefault(request.location, asyncio.Lock()))

    async def _probe(self, link: Link, request: Request) -> Content:
        transfer = Transfer(link, request, next(self._tickets), self._options.max_bytes, widen=True)
        with contextlib.closing(transfer):
            chunk = await transfer.chunk()
            if not transfer.widened:
                return Content(chunk + (await transfer.read()).data, transfer.info)
            with translated("keep a temporary copy of", locations.shown(request.location)):
                copy = Copy(transfer.info)
                while chunk:
                    await copy.append(chunk)
                    chunk = await transfer.chunk()
        self._copies.add(request.location, copy)
        return await _read_copy(copy, request)

    async def _link(self, location: str) -> Link:
        scheme, authority, _, _ = locations.split(location)
        load: Callable[[], Callable[[Options], Transport]] = _load_web
        if locations.is_fsspec(location):
            load = _load_fsspec
        elif locations.check_remote(location).scheme not in locations.WEB_SCHEMES:
            load = _load_hub if scheme == locations.HUB_SCHEME else _load_cloud
        transport = self._transports.get(load) or await self._transport(load)
        host = self._hosts[f"{scheme}://{authority.rpartition('@')[2].lower()}"]
        return Link(transport, host, self._hosts, self._watchdog, self._options)

    async def _transport(self, load: Callable[[], Callable[[Options], T]]) -> T:
        async with self._starting:
            if load not in self._transports:
                kind = await shared_pool.run(load)  # the import would block the loop
                self._transports[load] = kind(self._options)
                _open_transports.add(self._transports[load])
        return cast("T", self._transports[load])


def _load_web() -> "type[Web]":
    from aioloader.storage.web import Web

    return Web


def _load_hub() -> "Callable[[Options], Hub]":
    from aioloader.storage.hub import Hub, find_token

    return functools.partial(Hub, token=find_token())


def _load_cloud() -> "type[Cloud]":
    from aioloader.storage.cloud import Cloud

    return Cloud


def _load_fsspec() -> "type[FileSystems]":
    from aioloader.storage.file_systems import FileSystems

    return FileSystems


async def _read_copy(copy: Copy, request: Request) -> Content:
    request.check_version(copy.info.version)
    return Content(await copy.read(request.start, request.stop), copy.info)
