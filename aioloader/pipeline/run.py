"""The tasks and threads of one iteration: starting them, and making sure that they end."""

import asyncio
import logging
from time import perf_counter

from aioloader.pipeline.engine import Engine, Shared
from aioloader.runtime.loops import Loop
from aioloader.runtime.tasks import Tasks

logger = logging.getLogger("aioloader")

_CLOSE_PATIENCE_SECONDS = 5.0


class Run:
    """Its tasks own all the work. None refers to the iterator or the loader, so dropping those can
    stop it."""

    def __init__(self, shared: Shared, fetch_loop: Loop) -> None:
        self.shared = shared
        self.fetch_loop = fetch_loop
        self.engine: Engine | None = None
        self._tasks = Tasks(self._fail)

    @property
    def started(self) -> bool:
        """False while it could yet fail without using up its epoch."""
        raise NotImplementedError

    def describe_wait(self) -> str:
        """What is awaited when no sample is."""
        raise NotImplementedError

    def _fail(self, error: BaseException) -> None:
        self.shared.outbox.end_after(0, error)
        self.stop()

    @property
    def _stranded(self) -> bool:
        return self._tasks.stranded

    def check_loop(self) -> None:
        """Fail rather than wait for a loop that nobody runs."""
        if self._stranded:
            error = RuntimeError("the event loop that this iteration began on is no longer running")
            self.shared.outbox.end_after(0, error)

    def stop(self) -> None:
        """Cancel all work. It takes no lock, so a finalizer may call it on any thread."""
        if not self._tasks.cancelled:
            self._tasks.cancel()
            self.shared.meters.ended = perf_counter()
            self.engine = None
            self.shared.outbox.end_after(0, RuntimeError("the loader was closed"))

    @property
    def idle(self) -> bool:
        pools = self.shared.workers, self.shared.readers, self.shared.decoding
        return not (self._tasks.running or any(pool.busy for pool in pools))

    async def wait_until_idle(self) -> None:
        deadline, pause = perf_counter() + _CLOSE_PATIENCE_SECONDS, 0.0
        while not self.idle:
            if perf_counter() > deadline:
                logger.warning("A fetch or a transform is stuck. Closing without waiting for it.")
                return
            await asyncio.sleep(pause)
            pause = min(0.05, 2 * pause + 0.0005)
