"""Floors: our pipeline behind clients with no retry, deadline, limit or check."""

import asyncio
from collections.abc import Sequence
from urllib.parse import urlsplit

import aiohttp

import aioloader as al
from benchmarks.recipes import BATCH, our_steps


class _Photos(al.Dataset):
    background = True

    def __init__(self, urls: Sequence[str]) -> None:
        self.urls = urls

    def __len__(self) -> int:
        return len(self.urls)

    async def get(self, index: int):
        return {"image": al.EncodedImage(await self.fetch(index)), "label": index}


class Aiohttp(_Photos):
    async def open(self) -> None:
        self.session = aiohttp.ClientSession()

    async def close(self) -> None:
        await self.session.close()

    async def fetch(self, index: int) -> bytes:
        async with self.session.get(self.urls[index]) as response:
            return await response.read()


class _Connection(asyncio.Protocol):
    """Understands the benchmark's server, and no other."""

    def connection_made(self, transport) -> None:
        self.transport = transport

    def ask(self, index: int) -> asyncio.Future:
        self.missing, self.parts, self.body = None, [], asyncio.Future()
        self.transport.write(b"GET /%d.jpg HTTP/1.1\r\n\r\n" % index)
        return self.body

    def data_received(self, data: bytes) -> None:
        if self.missing is None:
            head, _, data = data.partition(b"\r\n\r\n")
            self.missing = int(head.split(b"Length: ")[1].split()[0])
        self.parts.append(data)
        self.missing -= len(data)
        if not self.missing:
            self.body.set_result(b"".join(self.parts))


class Sockets(_Photos):
    async def open(self) -> None:
        self.idle, self.port = [], urlsplit(self.urls[0]).port

    async def fetch(self, index: int) -> bytes:
        connect = asyncio.get_running_loop().create_connection
        link = (
            self.idle.pop()
            if self.idle
            else (await connect(_Connection, "127.0.0.1", self.port))[1]
        )
        body = await link.ask(index)
        self.idle.append(link)
        return body


def loader(kind: type[_Photos], urls: Sequence[str]) -> al.DataLoader:
    return al.DataLoader(kind(urls).transform(our_steps()), BATCH, shuffle=True, concurrency=64)
