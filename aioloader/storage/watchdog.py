"""One timer for all the transfers in progress.

Each has a total deadline, an idle one and a time to hedge. Timers for those would be set and
cancelled with every request, which costs a fifth as much as the request.
"""

import asyncio
from time import monotonic
from typing import Protocol

_TICK_SECONDS = 0.025


class Watched(Protocol):
    def check(self, now: float) -> None: ...


class Watchdog:
    def __init__(self) -> None:
        self._watched: dict[Watched, None] = {}
        self._ticking = False

    def add(self, watched: Watched) -> None:
        self._watched[watched] = None
        if not self._ticking:
            self._tick_soon()

    def discard(self, watched: Watched) -> None:
        self._watched.pop(watched, None)

    def _tick_soon(self) -> None:
        self._ticking = True
        # Behind whatever the sockets woke, so that a busy loop isn't taken for a silent server.
        loop = asyncio.get_running_loop()
        loop.call_later(_TICK_SECONDS, loop.call_soon, self._tick)

    def _tick(self) -> None:
        self._ticking, now = False, monotonic()
        for watched in tuple(self._watched):
            watched.check(now)
        if self._watched:
            self._tick_soon()
