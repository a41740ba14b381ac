"""The raw measurements of one iteration, from which `Stats` are made."""

import functools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from aioloader.runtime.gil import GilWatch
from aioloader.runtime.timeline import ACTIVITIES, Recording, Span, Timeline

STAGES = ("fetch", "decode", "transform", "collate")

_WAITING = ACTIVITIES.index("waiting")


class Stopwatch:
    """Adds up the time for which it ran. One thread sets it, and any may read it.

    As a context manager, it runs while anyone is inside.
    """

    def __init__(self, record: Callable[[float, float], None] | None = None) -> None:
        self._record = record
        self._state: tuple[float, float | None] = 0.0, None
        self._inside = 0

    def __enter__(self) -> None:
        self._inside += 1
        self.set(True)

    def __exit__(self, *exception: object) -> None:
        self._inside -= 1
        self.set(self._inside > 0)

    def set(self, running: bool) -> None:
        total, since = self._state
        if running and since is None:
            self._state = total, perf_counter()
        elif not running and since is not None:
            now = perf_counter()
            self._state = total + now - since, None
            if self._record is not None:
                self._record(now, now - since)

    @property
    def running_since(self) -> float | None:
        return self._state[1]

    def seconds(self, now: float) -> float:
        total, since = self._state
        return total if since is None else total + max(0.0, now - since)


@dataclass(slots=True)
class StageMeter:
    record: Callable[[float, float, int], None]
    items: int = 0
    busy_seconds: float = 0.0
    working: Stopwatch = field(default_factory=Stopwatch)
    held_back: Stopwatch = field(default_factory=Stopwatch)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, items: int, seconds: float) -> None:
        """From the workers themselves, so that the counts never lag behind a delivered batch."""
        self.record(perf_counter(), seconds, items)
        with self._lock:
            self.items += items
            self.busy_seconds += seconds

    def add_time(self, seconds: float) -> None:
        """More work on items that are already counted."""
        with self._lock:
            self.busy_seconds += seconds


@dataclass(slots=True)
class Meters:
    stages: dict[str, StageMeter] = field(init=False)
    timeline: Timeline = field(default_factory=Timeline)
    started: float = field(default_factory=perf_counter)
    ended: float | None = None
    samples: int = 0
    batches: int = 0
    failures: int = 0
    first_batch_seconds: float = 0.0
    consumer_wait_seconds: float = 0.0
    """After the first batch."""
    consumer_busy_seconds: float = 0.0
    gil: GilWatch = field(default_factory=GilWatch)
    concurrency: int = 0
    most_concurrency: int = 0
    gathers: bool = False
    """Fetching is a gather on the CPU workers."""
    awaiting_batches: Stopwatch = field(default_factory=Stopwatch)
    """It runs while any call of an async `batch_transform` does."""
    fetching_links: Stopwatch = field(init=False)
    callers_loop_blocked_seconds: float = 0.0
    callers_loop_events: int = 0
    """Changes whenever a fetch on the caller's loop starts or ends."""
    memory_was_full: bool = False
    fallbacks: Counter[str] = field(default_factory=Counter)
    _blocked_until: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        def recorder(activity: str) -> Callable[..., None]:
            return functools.partial(self.timeline.add, ACTIVITIES.index(activity))

        self.stages = {name: StageMeter(recorder(name)) for name in STAGES}
        # Fetches overlap, so only these two say when that stage was at work.
        self.stages["fetch"].working = Stopwatch(recorder("fetching"))
        self.fetching_links = Stopwatch(recorder("fetching"))
        self.stages["fetch"].held_back = Stopwatch(recorder("held back"))

    def callers_loop_blocked(self, start: float, end: float) -> None:
        """Several clocks may report one stretch, which counts once."""
        start = max(start, self.started, self._blocked_until)
        self.callers_loop_blocked_seconds += max(0.0, end - start)
        self._blocked_until = end

    def count_fallback(self, path: str, samples: int) -> None:
        with self._lock:
            self.fallbacks[path] += samples

    def handed_over(self, samples: int, asked: float, now: float) -> None:
        self.timeline.add(_WAITING, now, now - asked, samples)
        if self.batches:
            self.consumer_wait_seconds += now - asked
        else:
            self.first_batch_seconds = now - self.started
        self.samples += samples
        self.batches += 1
        self.gil.step_began()

    def asked(self, step_seconds: float) -> None:
        self.consumer_busy_seconds += step_seconds
        self.gil.step_ended()

    def at_work(self) -> bool:
        return any(meter.working.running_since for meter in self.stages.values())

    def end(self) -> None:
        self.ended = self.ended or perf_counter()
        self.gil.stop()

    def recording(self, now: float) -> Recording:
        """With what fetch is in the middle of, since a stall is just what one looks for."""
        recording, fetch = self.timeline.snapshot(), self.stages["fetch"]
        states = {"fetching": fetch.working, "held back": fetch.held_back}
        unfinished = (
            Span(name, 0, since, now, 0)
            for name, watch in states.items()
            if (since := watch.running_since) is not None and since < now
        )
        return recording._replace(unfinished=tuple(unfinished))
