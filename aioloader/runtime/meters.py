"""The raw measurements of one iteration, from which `Stats` are made."""

import threading
from dataclasses import dataclass, field
from time import perf_counter

STAGES = ("fetch", "decode", "transform", "collate")


class Stopwatch:
    """Adds up the time for which it ran. One thread sets it, and any may read it."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = 0.0, None

    def set(self, running: bool) -> None:
        total, since = self._state
        if running and since is None:
            self._state = total, perf_counter()
        elif not running and since is not None:
            self._state = total + perf_counter() - since, None

    def seconds(self, now: float) -> float:
        total, since = self._state
        return total if since is None else total + max(0.0, now - since)


@dataclass(slots=True)
class StageMeter:
    items: int = 0
    busy_seconds: float = 0.0
    working: Stopwatch = field(default_factory=Stopwatch)
    held_back: Stopwatch = field(default_factory=Stopwatch)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, items: int, seconds: float) -> None:
        """From the workers themselves, so that the counts never lag behind a delivered batch."""
        with self._lock:
            self.items += items
            self.busy_seconds += seconds


@dataclass(slots=True)
class Meters:
    stages: dict[str, StageMeter] = field(
        default_factory=lambda: {name: StageMeter() for name in STAGES}
    )
    started: float = field(default_factory=perf_counter)
    ended: float | None = None
    samples: int = 0
    batches: int = 0
    failures: int = 0
    first_batch_seconds: float = 0.0
    consumer_wait_seconds: float = 0.0
    """After the first batch."""
    consumer_busy_seconds: float = 0.0
    concurrency: int = 0
    most_concurrency: int = 0
    gathers: bool = False
    """Fetching is a gather on the CPU workers."""
    callers_loop_blocked_seconds: float = 0.0
    memory_was_full: bool = False

    def handed_over(self, samples: int, asked: float, now: float) -> None:
        if self.batches:
            self.consumer_wait_seconds += now - asked
        else:
            self.first_batch_seconds = now - self.started
        self.samples += samples
        self.batches += 1
