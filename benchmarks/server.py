"""A web server with latency and faults. It shares the cores, so it does as little as it can."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import re
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

_RANGE = re.compile(rb"\r\nRange: bytes=(\d+)-(\d*)")


class Conditions(NamedTuple):
    latency: float = 0.050
    held_share: float = 0.0
    held_seconds: float = 2.0
    held_every_time: bool = False
    """The same URLs are held on each request, so that asking again is no use."""
    failing_share: float = 0.0
    tls: bool = False


class _Connection(asyncio.Protocol):
    def __init__(
        self, replies: list[bytes], conditions: Conditions, dice: random.Random, counts
    ) -> None:
        self.replies, self.conditions, self.dice, self.counts = replies, conditions, dice, counts
        self.received = b""

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        if not self.received.endswith(b"\r\n\r\n"):
            return
        request, self.received, conditions = self.received, b"", self.conditions
        if request.startswith(b"GET /robots.txt"):
            self.transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        number = int(request.split(b" ", 2)[1][1:-4])
        self.counts[0] += 1
        dice = random.Random(number) if conditions.held_every_time else self.dice
        delay = (
            conditions.held_seconds if dice.random() < conditions.held_share else conditions.latency
        )
        reply = self.replies[number % len(self.replies)]
        if wanted := _RANGE.search(request):
            reply = _part_of(reply, int(wanted[1]), int(wanted[2]) + 1 if wanted[2] else None)
        self.counts[2] += len(reply) - reply.index(b"\r\n\r\n") - 4
        asyncio.get_running_loop().call_later(delay, self.answer, reply)

    def answer(self, reply: bytes) -> None:
        if self.transport.is_closing():
            return
        if self.dice.random() >= self.conditions.failing_share:
            self.transport.write(reply)
            return
        self.counts[1] += 1
        if (fault := self.dice.randrange(3)) == 0:
            self.transport.write(b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
        elif fault == 1:
            self.transport.abort()
        else:
            self.transport.write(reply[: len(reply) // 2])
            self.transport.close()


def _part_of(reply: bytes, start: int, stop: int | None) -> bytes:
    body = memoryview(reply)[reply.index(b"\r\n\r\n") + 4 :]
    part = body[start:stop]
    return (
        b'HTTP/1.1 206 Partial Content\r\nContent-Length: %d\r\nETag: "1"\r\n'
        b"Accept-Ranges: bytes\r\nContent-Range: bytes %d-%d/%d\r\n\r\n%b"
    ) % (len(part), start, start + len(part) - 1, len(body), part)


def _serve(
    files: list[Path], conditions: Conditions, certificate: str | None, counts, port
) -> None:
    tls = None
    if certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
    head = b'HTTP/1.1 200 OK\r\nContent-Length: %d\r\nETag: "1"\r\n\r\n'
    replies = [head % len(body) + body for body in map(Path.read_bytes, files)]

    async def run() -> None:
        given = replies, conditions, random.Random(0), counts
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(*given), "127.0.0.1", 0, backlog=2048, ssl=tls
        )
        port.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def _trusted_certificate() -> Iterator[str]:
    """The file of a new key and certificate, which processes that start meanwhile will trust."""
    import trustme

    with tempfile.TemporaryDirectory() as scratch:
        authority, trusted, own = trustme.CA(), f"{scratch}/ca.pem", f"{scratch}/server.pem"
        authority.cert_pem.write_to_path(trusted)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        with mock.patch.dict(os.environ, SSL_CERT_FILE=trusted):
            yield own


@contextlib.contextmanager
def serving(
    files: list[Path], samples: int, conditions: Conditions, ending: str = ".jpg"
) -> Iterator[tuple]:
    """Gives URLs that go round the files, and a live count of requests, faults and bytes."""
    context = multiprocessing.get_context("spawn")
    counts, (ours, theirs) = context.RawArray("q", 3), context.Pipe()
    with _trusted_certificate() if conditions.tls else contextlib.nullcontext() as certificate:
        given = files, conditions, certificate, counts, theirs
        process = context.Process(target=_serve, args=given, daemon=True)
        process.start()
        try:
            site = f"{'https' if conditions.tls else 'http'}://127.0.0.1:{ours.recv()}"
            yield tuple(f"{site}/{number}{ending}" for number in range(samples)), counts
        finally:
            process.kill()
            process.join()
