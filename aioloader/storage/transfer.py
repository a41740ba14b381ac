"""One run of bytes from one remote file, over as many requests as that takes."""

import asyncio
import zlib
from time import monotonic
from typing import NamedTuple

from aioloader.runtime import backoff
from aioloader.runtime.clock import PausableClock
from aioloader.runtime.lanes import aside
from aioloader.storage.hosts import Host, Hosts
from aioloader.storage.interface import Content, Info
from aioloader.storage.options import Options
from aioloader.storage.retries import Retries, note_answer
from aioloader.storage.transport import ChangedError, Failure, Reply, Request, Transport, Unchanged
from aioloader.storage.watchdog import Watchdog

_BYTES_A_DEADLINE = 1024 * 1024


class Link(NamedTuple):
    """The way to one host."""

    transport: Transport
    host: Host
    hosts: Hosts
    watchdog: Watchdog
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
        self.info, self.encoded = Info(None, None), False
        self._heard_at: float | None = None
        """When the request in flight was sent or last brought bytes."""
        self._position = request.start
        self._end: int | None = None
        self._checksum = 0
        self._reply: Reply | None = None
        self._reply_position = self._reply_checksum = 0
        self._holds_slot = self._sequential = self._trusts_version = False
        self._tries = 0
        self._retries: Retries | None = None
        self._failed_at = request.start
        self._clock = PausableClock(monotonic)
        self._seconds_left, self._renewed_at = link.options.timeout, request.start
        self._deadline = 0.0
        self._alarm: asyncio.Timeout | None = None

    async def read(self) -> Content:
        """Everything, within one deadline."""
        return Content(await self._receive(everything=True), self.info)

    async def chunk(self) -> bytes:
        """The next bytes. A file may be of any size, so each mebibyte has a deadline of its own.

        It gives up the host's slot once a reply has begun. Otherwise a reader that interleaves
        more files than there are slots would wait for itself.
        """
        self._sequential = True
        if self._position - self._renewed_at >= _BYTES_A_DEADLINE:
            self._seconds_left, self._renewed_at = self._link.options.timeout, self._position
        return await self._receive(everything=False)

    def close(self) -> None:
        if self._reply is not None:
            self._reply.close()
        self._reply = self._heard_at = None
        self._free_slot()

    def _free_slot(self) -> None:
        if self._holds_slot:
            self._holds_slot = False
            self._link.host.release()

    def check(self, now: float) -> None:
        """The watchdog's call."""
        transport, _, _, _, options = self._link
        stalled = not transport.times_itself and self._silence(now) > options.idle_timeout
        if stalled or self._clock.now() > self._deadline:
            self._interrupt()

    def _silence(self, now: float) -> float:
        return 0.0 if self._heard_at is None else now - self._heard_at

    def _interrupt(self) -> None:
        if self._alarm is not None and not self._alarm.expired():
            self._alarm.reschedule(0)

    def _interrupted(self) -> Failure:
        options = self._link.options
        if self._clock.now() > self._deadline:
            return Failure.timed_out(f"it took over timeout={options.timeout:g} s")
        return Failure.timed_out(f"nothing came within idle_timeout={options.idle_timeout:g} s")

    async def _receive(self, everything: bool) -> bytes:
        chunks: list[bytes] = []
        delay: float | None = 0.0
        self._deadline = self._clock.now() + self._seconds_left
        self._heard_at = self._heard_at and monotonic()  # the reader's own pause is no silence
        self._link.watchdog.add(self)
        try:
            while delay is not None:
                try:
                    async with asyncio.timeout(None) as self._alarm:
                        if delay:
                            async with aside(queueing=False):
                                await asyncio.sleep(delay)
                        reply = self._reply or await self._ask()
                        while chunk := await self._from(reply):
                            chunks.append(chunk)
                            if not everything or self._position == self._end:
                                break
                        return b"".join(chunks)
                except TimeoutError:
                    failure = self._interrupted()
                except Failure as error:
                    failure = error
                delay = self._delay_after(failure)
                self.close()
        finally:
            self._alarm = None
            self._link.watchdog.discard(self)
            self._seconds_left = self._deadline - self._clock.now()
        raise failure.for_user("read", self._request.location, self._tries)

    async def _ask(self) -> Reply:
        transport, host, hosts, _, options = self._link
        await host.acquire(self._ticket, self._clock)
        self._holds_slot = True
        self._tries += 1
        request = self._request
        if self._retries is not None and (witness := self._retries.witness):
            self._heard_at = monotonic()
            await self._ask_witness(witness)
            self._retries.host_is_up()
        resuming = self._position > request.start
        if resuming:
            # Without a version, only the bytes themselves can show that the file is the same.
            start = self._position if self._trusts_version else request.start
            request = request._replace(start=start, unless=None)
        self._heard_at = sent = monotonic()
        try:
            self._reply = reply = await transport.request(request, hosts.may_keep_alive(host))
        except Unchanged:
            note_answer(host, options, request.location)
            raise
        self._heard_at = monotonic()
        host.latencies.add(self._heard_at - sent)
        host.throttle.served(asyncio.get_running_loop().time())
        note_answer(host, options, request.location)
        if request.ranged and reply.info.size != 0:
            host.honours_ranges = not reply.whole
        if self._sequential:
            self._free_slot()
        self._reply_position, self._reply_checksum = reply.start, 0
        (self._check_same_file if resuming else self._begin)(reply)
        return reply

    async def _ask_witness(self, location: str) -> None:
        """It raises only if the host is down: a plain refusal is an answer too."""
        transport, host, _, _, _ = self._link
        if monotonic() < host.down_until:  # a thousand transfers may be waiting
            raise Failure(host.why_down, code="connection", transient=True)
        try:
            (await transport.request(Request(location, 0, 1), False)).close()
        except Failure as failure:
            if failure.transient or failure.code == "unknown_host":
                host.down_until = monotonic() + backoff.LONGEST_BACKOFF_SECONDS / 4
                host.why_down = str(failure)
                raise

    def _begin(self, reply: Reply) -> None:
        self.info, self.encoded, request = reply.info, reply.encoded, self._request
        self._trusts_version = self.info.pins_bytes and not self.encoded
        if self.info.version is not None:
            request.check_version(self.info.version)  # the server may ignore conditions
        if self._may_widen and reply.whole:
            self._request = request._replace(start=0, stop=None)
            self._position, self.widened = 0, True
        stop, size = self._request.stop, self.info.size
        self._end = size if stop is None else stop if size is None else min(stop, size)
        self._check_cap(self._end or 0)

    def _check_same_file(self, reply: Reply) -> None:
        size, version, _ = self.info
        now = reply.info.size
        resized = now is not None and (now < self._position if size is None else now != size)
        if resized or (self.info.pins_bytes and version != reply.info.version):
            raise ChangedError.at(self._request.location)
        if reply.info.open_ended and size is None:
            self.info = self.info._replace(open_ended=True)

    def _check_cap(self, end: int) -> None:
        if self._cap is not None and end - self._request.start > self._cap:
            raise Failure.too_large(self._cap)

    async def _from(self, reply: Reply) -> bytes:
        end = self._end
        while end is None or self._position < end:
            chunk = await reply.chunk()
            self._heard_at = monotonic()
            if not chunk:
                if self._position < (self.info.size or reply.info.size or 0):
                    raise Failure.dropped("the body was cut short")
                if self._reply_position < self._position > self._request.start:
                    raise ChangedError.at(self._request.location)
                break
            if fresh := self._unseen(chunk):
                fresh = fresh if end is None else fresh[: end - self._position]
                self._position += len(fresh)
                self._check_cap(self._position)
                if not self._trusts_version:
                    self._checksum = zlib.crc32(fresh, self._checksum)
                return fresh
        return b""

    def _unseen(self, chunk: bytes) -> bytes:
        """A reply may start before the position. What it repeats must be what was passed on."""
        first, self._reply_position = self._reply_position, self._reply_position + len(chunk)
        if first >= self._position:
            return chunk
        if not self._trusts_version:
            repeated = chunk[max(0, self._request.start - first) : self._position - first]
            self._reply_checksum = zlib.crc32(repeated, self._reply_checksum)
            if self._reply_position >= self._position and self._reply_checksum != self._checksum:
                raise ChangedError.at(self._request.location)
        return chunk[self._position - first :]

    def _delay_after(self, failure: Failure) -> float | None:
        """Before the slot is freed, or the next in the queue would be sent into a refusal."""
        _, host, _, _, options = self._link
        self._retries = self._retries or Retries(host, options, self._request.location)
        progressed, self._failed_at = self._position > self._failed_at, self._position
        now, seconds_left = asyncio.get_running_loop().time(), self._deadline - self._clock.now()
        return self._retries.delay_after(failure, progressed, now, seconds_left)
