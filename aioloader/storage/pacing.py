"""When to ask again, how hard to press a host, and when to ask twice. No I/O and no loop."""

import math
import random
from collections import deque

LONGEST_RETRY_AFTER_SECONDS = 120.0

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.05, 2.0
_CALM_PAUSES = 10  # finding the host's limit again costs a pause, and so a tenth of the time

_HEDGE_SHARE, _FIRST_HEDGES, _MOST_SAVED_HEDGES = 0.05, 4.0, 32.0
_SHORTEST_HEDGE_SECONDS = 0.2
_FEWEST_LATENCIES, _LATENCIES_KEPT = 8, 128

_jitter = random.SystemRandom()  # the global generator is the user's, who may have seeded it


def backoff(failures: int) -> float:
    """Seconds to wait after this many failures in a row."""
    ceiling = _FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 16)
    return min(ceiling, _LONGEST_BACKOFF_SECONDS) * _jitter.uniform(0.5, 1.0)


class Throttle:
    """How many requests a host takes at once, learnt from its refusals."""

    def __init__(self, most: int) -> None:
        self.limit = self._most = most
        self.paused_until = -math.inf
        self._calm_from = -math.inf

    def pause(self, now: float, seconds: float) -> None:
        self.paused_until = max(self.paused_until, now + seconds)

    def refused(self, now: float, seconds: float, still_active: int) -> None:
        """Refusals come back before replies do, so what is still active is what was accepted."""
        self.pause(now, seconds)
        self.limit = max(1, min(self.limit, still_active))
        self._calm_from = now + _CALM_PAUSES * seconds

    def served(self, now: float) -> None:
        if self.limit < self._most and now >= self._calm_from:
            self.limit += 1


class Latencies:
    """A host's recent times to first byte."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def add(self, seconds: float) -> None:
        self._recent.append(seconds)

    def patience(self, silent: float) -> float:
        """How much longer a request may stay silent before it counts as a straggler."""
        if silent < _SHORTEST_HEDGE_SECONDS:
            return _SHORTEST_HEDGE_SECONDS - silent
        if len(self._recent) < _FEWEST_LATENCIES:
            return _SHORTEST_HEDGE_SECONDS
        return 3 * sorted(self._recent)[len(self._recent) * 3 // 4] - silent


class HedgeBudget:
    def __init__(self) -> None:
        self._saved = _FIRST_HEDGES

    def earn(self) -> None:
        self._saved = min(_MOST_SAVED_HEDGES, self._saved + _HEDGE_SHARE)

    def spend(self) -> bool:
        affordable = self._saved >= 1
        self._saved -= affordable
        return affordable
