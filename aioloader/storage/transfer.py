"""One run of bytes from one remote file, over as many requests as that takes."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple, TypeVar

from aioloader.runtime.clock import PausableClock, timeout
from aioloader.runtime.lanes import aside
from aioloader.storage import pacing
from aioloader.storage.hosts import Host, Hosts
from aioloader.storage.interface import Content, Info
from aioloader.storage.options import Options
from aioloader.storage.transport import (
    ChangedError,
    Failure,
    Reply,
    Request,
    Transport,
    Unchanged,
)

T = TypeVar("T")

_BYTES_A_DEADLINE = 1024 * 1024


class Link(NamedTuple):
    """The way to one host."""

    transport: Transport
    host: Host
    hosts: Hosts
    options: Options


class Transfer:
    """Use `read` once, or `chunk` until it gives nothing, and then `close`.

    With `widen`, a server that answers a range with the whole file gets its way: `widened` is
    set, and the chunks are the whole file's.
    """

    def __init__(
        self, link: Link, request: Request, ticket: int, cap: int | None, widen: bool = False
    ) -> None:
        self._link, self._request, self._ticket, self._cap = link, request, ticket, cap
        self._may_widen, self.widened = widen, False
        self.info = Info(None, None)
        self.heard_at: float | None = None
        """When the request in flight was sent or last brought bytes."""
        self._position = request.start
        self._checksum = 0
        self._reply: Reply | None = None
        self._reply_position = self._reply_checksum = 0
        self._holds_slot = self._sequential = False
        self._failures = self._tries = 0
        self._failed_at = request.start
        self._clock = PausableClock(monotonic)
        self._seconds_left, self._renewed_at = link.options.timeout, request.start

    async def read(self) -> Content:
        """Everything, within one deadline."""
        return await self._guarded(self._read_all)

    async def chunk(self) -> bytes:
        """The next bytes. A file may be of any size, so each mebibyte has a deadline of its own.

        It gives up the host's slot once a reply has begun. Otherwise a reader that interleaves
        more files than there are slots would wait for itself.
        """
        self._sequential = True
        if self._position - self._renewed_at >= _BYTES_A_DEADLINE:
            self._seconds_left, self._renewed_at = self._link.options.timeout, self._position
        return await self._guarded(self._next)

    def close(self) -> None:
        if self._reply is not None:
            self._reply.close()
        self._reply = self.heard_at = None
        self._free_slot()

    def _free_slot(self) -> None:
        if self._holds_slot:
            self._holds_slot = False
            self._link.host.release()

    async def _guarded(self, work: Callable[[], Awaitable[T]]) -> T:
        started = self._clock.now()
        try:
            async with timeout(self._seconds_left, self._clock.now):
                return await work()
        except Failure as error:
            failure = error.for_user("read", self._request.location, self._tries)
        except TimeoutError:
            reason = f"timed out: it took over timeout={self._link.options.timeout:g} s"
            failure = Failure(reason, transient=True).for_user("read", self._request.location)
        finally:
            self._seconds_left -= self._clock.now() - started
        raise failure

    async def _read_all(self) -> Content:
        chunks = []
        while chunk := await self._next():
            chunks.append(chunk)
        return Content(b"".join(chunks), self.info)

    async def _next(self) -> bytes:
        while True:
            try:
                return await self._from(self._reply or await self._ask())
            except Failure as failure:
                self._note_refusal(failure)
                self.close()
                if (delay := self._delay_after(failure)) is None:
                    raise
            async with aside(queueing=False):
                await asyncio.sleep(delay)

    async def _ask(self) -> Reply:
        transport, host, hosts, _ = self._link
        await host.acquire(self._ticket, self._clock)
        self._holds_slot = True
        self._tries += 1
        request = self._request
        resuming = self._position > request.start
        if resuming:
            # Without a version, only the bytes themselves can show that the file is the same.
            start = self._position if self.info.pins_bytes else request.start
            request = request._replace(start=start, unless=None)
        self.heard_at = sent = monotonic()
        self._reply = reply = await transport.request(request, hosts.may_keep_alive(host))
        self.heard_at = monotonic()
        host.latencies.add(self.heard_at - sent)
        host.throttle.served(asyncio.get_running_loop().time())
        if request.ranged and reply.info.size != 0:
            host.honours_ranges = not reply.whole
        if self._sequential:
            self._free_slot()
        self._reply_position, self._reply_checksum = reply.start, 0
        (self._check_same_file if resuming else self._begin)(reply)
        return reply

    def _begin(self, reply: Reply) -> None:
        self.info, request = reply.info, self._request
        if self.info.version is not None:
            if self.info.version == request.unless:  # the server ignored the condition
                raise Unchanged
            if request.version not in (None, self.info.version):
                raise ChangedError.at(request.location)
        if self._may_widen and reply.whole:
            self._request = request._replace(start=0, stop=None)
            self._position, self.widened = 0, True
        self._check_cap(self._end() or 0)

    def _check_same_file(self, reply: Reply) -> None:
        size, version = self.info
        resized = None not in (size, reply.info.size) and size != reply.info.size
        if resized or (self.info.pins_bytes and version != reply.info.version):
            raise ChangedError.at(self._request.location)

    def _end(self) -> int | None:
        ends = [end for end in (self._request.stop, self.info.size) if end is not None]
        return min(ends, default=None)

    def _check_cap(self, end: int) -> None:
        if self._cap is not None and end - self._request.start > self._cap:
            raise Failure.too_large(self._cap)

    async def _from(self, reply: Reply) -> bytes:
        end = self._end()
        while end is None or self._position < end:
            chunk = await reply.chunk()
            self.heard_at = monotonic()
            if not chunk:
                if self.info.size is not None:
                    raise Failure("the body was cut short", transient=True)
                if self._reply_position < self._position > self._request.start:
                    raise ChangedError.at(self._request.location)
                break
            if fresh := self._unseen(chunk):
                fresh = fresh if end is None else fresh[: end - self._position]
                self._position += len(fresh)
                self._check_cap(self._position)
                if not self.info.pins_bytes:
                    self._checksum = zlib.crc32(fresh, self._checksum)
                return fresh
        return b""

    def _unseen(self, chunk: bytes) -> bytes:
        """A reply may start before the position. What it repeats must be what was passed on."""
        first, self._reply_position = self._reply_position, self._reply_position + len(chunk)
        if first >= self._position:
            return chunk
        if not self.info.pins_bytes:
            repeated = chunk[max(0, self._request.start - first) : self._position - first]
            self._reply_checksum = zlib.crc32(repeated, self._reply_checksum)
            if self._reply_position >= self._position and self._reply_checksum != self._checksum:
                raise ChangedError.at(self._request.location)
        return chunk[self._position - first :]

    def _note_refusal(self, failure: Failure) -> None:
        """Before the slot is freed, or the next in the queue would be sent straight into it."""
        host, now, pause = self._link.host, asyncio.get_running_loop().time(), failure.retry_after
        if not failure.transient or (pause or 0) > pacing.LONGEST_RETRY_AFTER_SECONDS:
            return
        if failure.throttled:
            host.throttle.refused(now, pause, host.active)
        elif pause:
            host.throttle.pause(now, pause)

    def _delay_after(self, failure: Failure) -> float | None:
        """Seconds to wait, or None to give up. The count of failures restarts on progress."""
        progressed, self._failed_at = self._position > self._failed_at, self._position
        self._failures = 1 if progressed else self._failures + 1
        spent = self._failures > self._link.options.retries or (failure.retried and not progressed)
        if spent or not failure.transient:
            return None
        if (wish := failure.retry_after or 0.0) > pacing.LONGEST_RETRY_AFTER_SECONDS:
            raise Failure(f"{failure}, with Retry-After {wish:g} s", transient=True)
        return max(wish, pacing.backoff(self._failures))
