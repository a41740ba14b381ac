"""Decisions made from measurements while running. None of them changes what is delivered."""

import math
import statistics

_SHORTEST_ROUND_SECONDS = 0.010
_FEWEST_FETCHES_IN_ROUND = 8
# Twice the fetches at under 1.6 times the latency is a quarter more throughput.
_WORTH_DOUBLING = 1.6
_FIRST_REST_ROUNDS, _LONGEST_REST_ROUNDS = 2, 64


class ConcurrencyTuner:
    """Finds how many fetches to keep in flight.

    While the limit is what holds fetching back, it is doubled for one round, and kept if that
    raised throughput. When latency is well above its best, halving is tried in the same way. Only
    neighbouring rounds are compared, so a source whose speed drifts doesn't mislead it.
    """

    def __init__(self, start: int, most: int, least: int = 1) -> None:
        self.limit = min(start, most)
        self.most = most
        self.latency = 0.0
        """The median seconds of a fetch in the latest round."""
        self._least = min(least, most)
        self._best = math.inf
        self._before_trial: tuple[int, float] | None = None
        self._try_halving = True
        self._rest, self._next_rest = 0, _FIRST_REST_ROUNDS
        self._round_start: float | None = None
        self._busy = 0.0
        self._samples = 0
        self._latencies: list[float] = []

    def record(self, started: float, ended: float, samples: int) -> None:
        if self._round_start is None:
            self._round_start = started
        self._busy += ended - started
        if started <= self._round_start:  # it began under the previous limit
            return
        self._latencies.append(ended - started)
        self._samples += samples
        elapsed = ended - self._round_start
        if elapsed < _SHORTEST_ROUND_SECONDS:
            return
        if len(self._latencies) >= max(_FEWEST_FETCHES_IN_ROUND, 2 * self.limit):
            self.latency = statistics.median(self._latencies)
            # Per sample, because the size of a blocking read adapts too.
            self._decide(self.latency * len(self._latencies) / self._samples, self._busy / elapsed)
            self._round_start, self._busy, self._samples, self._latencies = ended, 0.0, 0, []

    def widen(self) -> None:
        self.limit, self._before_trial = min(self.most, 2 * self.limit), None

    def _decide(self, cost: float, mean_in_flight: float) -> None:
        self._best = min(self._best, cost)
        if self._before_trial is not None:
            (limit_before, cost_before), self._before_trial = self._before_trial, None
            doubled = self.limit > limit_before
            growth = cost / cost_before if doubled else cost_before / max(cost, 1e-9)
            if (growth < _WORTH_DOUBLING) != doubled:
                self.limit, self._try_halving = limit_before, doubled
                self._rest = self._next_rest
                self._next_rest = min(_LONGEST_REST_ROUNDS, 2 * self._next_rest)
                return
            self._next_rest = _FIRST_REST_ROUNDS
        if self._rest:
            self._rest -= 1
        elif mean_in_flight >= self.limit / 2 and cost > 0:
            halve = self._try_halving and cost > 2 * self._best and self.limit > self._least
            trial = max(self._least, self.limit // 2) if halve else min(self.most, 2 * self.limit)
            self._try_halving = halve or trial == self.limit
            if trial != self.limit:
                self._before_trial, self.limit = (self.limit, cost), trial


class ChunkSizer:
    """How many entries make a job long enough to pay for its thread hop."""

    def __init__(self, target_seconds: float, most: int = 1024) -> None:
        self._most = most
        self._target = target_seconds
        self._cost: float | None = None
        self.size = 1

    def record(self, entries: int, seconds: float) -> None:
        cost = max(seconds / entries, 1e-9)
        self._cost = cost if self._cost is None else 0.75 * self._cost + 0.25 * cost
        # Growing by steps keeps a few quick entries from putting many slow ones in one job.
        self.size = max(1, min(int(self._target / self._cost), 4 * self.size, self._most))

    def share(self, waiting: int, workers: int) -> int:
        """The next chunk's size: smaller when few wait, so that the workers finish together."""
        return max(1, self.size // 8, min(self.size, -(-waiting // workers)))
