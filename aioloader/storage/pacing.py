"""When to ask again, how hard to press a host, and when to ask twice. No I/O and no loop."""

import math
from collections import deque

from aioloader.runtime import backoff

LONGEST_RETRY_AFTER_SECONDS = 120.0

_CALM_PAUSES, _LONGEST_CALM_SECONDS = 4, 10.0

_HEDGE_SHARE, _FIRST_HEDGES, _MOST_SAVED_HEDGES = 0.05, 4.0, 32.0
_SHORTEST_HEDGE_SECONDS = 0.2
_FEWEST_LATENCIES, _LATENCIES_KEPT = 8, 128


class Throttle:
    """How many requests a host takes at once, learnt from its refusals.

    Of those in flight at a refusal, the ones that aren't refused in turn are what it accepts. If
    it refuses them all, it limits their rate and not their number, and half are tried.
    """

    def __init__(self, most: int) -> None:
        self.limit: float = most
        self._most = most
        self.paused_until = self._calm_from = -math.inf
        self.awaits_quota = False
        """Why it was last paused."""
        self._in_flight = self._refusals = 0

    def pause(self, now: float, seconds: float) -> None:
        self.paused_until = max(self.paused_until, now + seconds)

    def refused(self, now: float, retry_after: float | None, active: int) -> None:
        if now >= self.paused_until:
            self._in_flight, self._refusals = min(active, math.ceil(self.limit)), 0
        self._refusals += 1
        accepted = self._in_flight - self._refusals
        self.limit = accepted if accepted > 0 else max(1, self._in_flight // 2)
        self.pause(now, backoff.seconds_after(1) if retry_after is None else retry_after)
        # Finding the limit again will cost another pause.
        calm = min(_CALM_PAUSES * (retry_after or 0), _LONGEST_CALM_SECONDS)
        self._calm_from = self.paused_until + calm if calm else now

    def served(self, now: float) -> None:
        if now >= self._calm_from:
            self.limit = min(self._most, self.limit + 0.5)


class Latencies:
    """A host's recent times to first byte."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def add(self, seconds: float) -> None:
        self._recent.append(seconds)

    def is_overdue(self, silent: float) -> bool:
        """Whether a request that has been silent for so long is a straggler."""
        if silent < _SHORTEST_HEDGE_SECONDS or len(self._recent) < _FEWEST_LATENCIES:
            return False
        return silent > 3 * sorted(self._recent)[len(self._recent) * 3 // 4]


class HedgeBudget:
    def __init__(self) -> None:
        self._saved = _FIRST_HEDGES

    def earn(self) -> None:
        self._saved = min(_MOST_SAVED_HEDGES, self._saved + _HEDGE_SHARE)

    def spend(self) -> bool:
        affordable = self._saved >= 1
        self._saved -= affordable
        return affordable
