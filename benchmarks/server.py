"""A web server with latency and faults. It shares the cores, so it does as little as it can."""

import asyncio
import contextlib
import multiprocessing
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Conditions(NamedTuple):
    latency: float = 0.050
    held_share: float = 0.0
    held_seconds: float = 2.0
    held_every_time: bool = False
    """The same URLs are held on each request, so that asking again is no use."""
    failing_share: float = 0.0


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


def _serve(files: list[Path], conditions: Conditions, counts, port) -> None:
    head = b'HTTP/1.1 200 OK\r\nContent-Length: %d\r\nETag: "1"\r\n\r\n'
    replies = [head % len(body) + body for body in map(Path.read_bytes, files)]

    async def run() -> None:
        given = replies, conditions, random.Random(0), counts
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(*given), "127.0.0.1", 0, backlog=2048
        )
        port.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def serving(files: list[Path], samples: int, conditions: Conditions) -> Iterator[tuple]:
    """Gives URLs that go round the files, and a live count of requests and of faults."""
    context = multiprocessing.get_context("spawn")
    counts, (ours, theirs) = context.RawArray("q", 2), context.Pipe()
    process = context.Process(target=_serve, args=(files, conditions, counts, theirs), daemon=True)
    process.start()
    try:
        port = ours.recv()
        yield tuple(f"http://127.0.0.1:{port}/{number}.jpg" for number in range(samples)), counts
    finally:
        process.kill()
        process.join()
