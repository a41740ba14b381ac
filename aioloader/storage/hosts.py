"""The queue in front of each host."""

import asyncio
import heapq
import itertools
from collections import OrderedDict
from time import monotonic

from aioloader.runtime.clock import PausableClock
from aioloader.runtime.lanes import aside
from aioloader.storage.pacing import Latencies, Throttle

_HOSTS_REMEMBERED = 4096
_KEPT_CONNECTIONS = 256
KEEP_ALIVE_SECONDS = 15.0


class Host:
    """Lives on one loop. The lowest ticket goes first, so a retry keeps its place."""

    def __init__(self, most: int) -> None:
        self.throttle = Throttle(most)
        self.latencies = Latencies()
        self.active = 0
        self.honours_ranges = self.has_answered = False
        self.down_until, self.why_down = 0.0, ""
        """The last sign of an outage: until when it is believed, and its reason."""
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not (self.active or self._waiting)

    def _try_acquire(self) -> bool:
        free = self.active < self.throttle.limit and self._pause_left() <= 0
        self.active += free
        return free

    async def acquire(self, ticket: int, clock: PausableClock) -> None:
        """`clock` stands still in the queue, but not through a pause that the host asked for.

        The wait for a quota to be renewed counts as queueing.
        """
        if not self._waiting and self._try_acquire():
            return
        if (pause := self._pause_left()) > 0 and not self.throttle.awaits_quota:
            async with aside(queueing=False):
                await asyncio.sleep(pause)
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (ticket, next(self._arrivals), turn))
        self._admit()
        clock.pause()
        try:
            async with aside(queueing=True):
                await turn
        except BaseException:
            if not turn.cancel() and not turn.cancelled():
                self.release()
            raise
        finally:
            clock.resume()

    def release(self) -> None:
        self.active -= 1
        if self._waiting:
            self._admit()

    def _pause_left(self) -> float:
        return self.throttle.paused_until - asyncio.get_running_loop().time()

    def _admit(self) -> None:
        waiting = self._waiting
        while waiting and (waiting[0][2].cancelled() or self._try_acquire()):
            _, _, turn = heapq.heappop(waiting)
            if not turn.cancelled():
                turn.set_result(None)
        if waiting and self._timer is None and self.active < self.throttle.limit:
            pause = max(0.0, self._pause_left())
            self._timer = asyncio.get_running_loop().call_later(pause, self._pause_ended)

    def _pause_ended(self) -> None:
        self._timer = None
        self._admit()


class Hosts:
    """Forgets idle hosts, since a web-scale list has millions."""

    def __init__(self, per_host: int) -> None:
        self._per_host = per_host
        self._hosts: OrderedDict[str, Host] = OrderedDict()
        self._unclaimed = max(_KEPT_CONNECTIONS, per_host)
        self._claims: OrderedDict[Host, tuple[int, float]] = OrderedDict()
        """How many connections each may keep, and when it last used one."""

    def __getitem__(self, origin: str) -> Host:
        hosts = self._hosts
        if origin not in hosts:
            if len(hosts) >= _HOSTS_REMEMBERED:
                hosts.pop(next((name for name, host in hosts.items() if host.idle), ""), None)
            hosts[origin] = Host(self._per_host)
        hosts.move_to_end(origin)
        return hosts[origin]

    def may_keep_alive(self, host: Host) -> bool:
        """Idle connections to every host that was ever busy would use up the descriptors."""
        claims, now = self._claims, monotonic()
        claimed, claimed_at = claims.get(host, (0, now))
        if host.active <= claimed and now - claimed_at < 1:
            return True
        while claims and next(iter(claims.values()))[1] < now - 2 * KEEP_ALIVE_SECONDS:
            self._unclaimed += claims.popitem(last=False)[1][0]
        claimed, _ = claims.pop(host, (0, now))
        more = min(self._unclaimed, max(0, host.active - claimed))
        self._unclaimed -= more
        if claimed + more:
            claims[host] = claimed + more, now
        return host.active <= claimed + more
