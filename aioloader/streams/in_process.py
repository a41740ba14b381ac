"""A user's iterable, read in one worker process. With several, order would depend on them."""

import functools
import queue
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from aioloader.errors import UnusableFunctionError
from aioloader.runtime.processes import pickling
from aioloader.runtime.user_errors import USER_ERRORS, as_failure

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import Session

_AHEAD_SAMPLES, _AHEAD_BYTES = 256, 8 * 1024 * 1024


class _Iteration:
    """In the worker. A thread reads ahead, so that a call hands over whatever there is, and a
    sample never waits for a later one."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __call__(self, start: bool) -> list[Any]:
        """Pickled samples, which end with None or an exception."""
        if start:
            if isinstance(made := self._make(), AsyncIterable | Awaitable):
                getattr(made, "close", lambda: None)()
                raise UnusableFunctionError("it needs an event loop")
            self._ready, self._taken = queue.SimpleQueue[Any](), threading.Semaphore(0)
            threading.Thread(target=self._read, args=(made,), daemon=True).start()
            return []
        entries = [self._ready.get()]
        entries += [self._ready.get() for _ in range(self._ready.qsize())]
        self._taken.release()
        return entries

    def _read(self, iterable: Any) -> None:
        size = 0
        try:
            for sample in iterable:
                size = size if self._ready.qsize() else 0
                # At once, since the source may fill the same array again.
                self._ready.put(pickled := pickling.dumps(sample, in_worker=True))
                size += len(pickled)
                while (held := self._ready.qsize()) >= _AHEAD_SAMPLES or (
                    held and size > _AHEAD_BYTES
                ):
                    self._taken.acquire()
        except (*USER_ERRORS, SystemExit) as error:
            self._ready.put(pickling.portable(as_failure(error)))
        else:
            self._ready.put(None)


def read_in_process(
    processes: "Session", make: Callable[[], Any], seed: int, abandoned: Callable[[], bool]
) -> Generator[Any, None, None]:
    """It gives None once the iterable has been made, and then its samples.

    The first `next` raises `UnusableFunctionError` if the source can't run there.
    """
    with processes.dedicated(_Iteration(make), abandoned) as call:
        call(seed, True)
        yield None
        for entries in iter(functools.partial(call, None, False), None):
            for entry in entries:
                if entry is None:
                    return
                if isinstance(entry, Exception):
                    raise entry
                yield pickling.loads(entry)
