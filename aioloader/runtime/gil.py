"""How long other threads held the GIL while the consumer was in its step."""

import asyncio
import sys
import time
from collections.abc import Callable

_BETWEEN_PROBES_SECONDS = 0.020
_PROBE_SECONDS = 0.0005


class GilWatch:
    """A thread that wants the GIL from one in pure Python gets it a switch interval late. So a
    timer's lateness samples whether anyone runs Python, and CPU times tell who it is."""

    def __init__(self) -> None:
        self._process_start = time.process_time()
        self._process_end: float | None = None
        self._step_start: float | None = None
        self._step_cpu_seconds = self._contended_seconds = 0.0

    def step_began(self) -> None:
        """On the consumer's thread, as is `step_ended`."""
        self._step_start = time.thread_time()

    def step_ended(self) -> None:
        if self._step_start is not None:
            self._step_cpu_seconds += max(0.0, time.thread_time() - self._step_start)
        self._step_start = None

    def stop(self) -> None:
        self._process_end = self._process_end or time.process_time()

    async def probe_while(self, at_work: Callable[[], object]) -> None:
        """At least once, and for as long as it finds the GIL taken."""
        late = True
        while late or at_work():
            started = time.perf_counter()
            await asyncio.sleep(_BETWEEN_PROBES_SECONDS)
            # A long sleep ends anywhere in the holder's turn, which the step may cut short. One
            # that begins as the GIL is given up has the whole turn to wait.
            gave_up = time.perf_counter()
            await asyncio.sleep(_PROBE_SECONDS)
            now = time.perf_counter()
            late = now - gave_up >= sys.getswitchinterval()
            if late and self._step_start is not None:
                self._contended_seconds += now - started

    @property
    def seconds(self) -> float:
        """A busy machine makes timers late too, but adds nothing to this process's CPU time."""
        process = (self._process_end or time.process_time()) - self._process_start
        return max(0.0, min(self._contended_seconds, process) - self._step_cpu_seconds)
