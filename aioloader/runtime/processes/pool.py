"""A loader's worker processes. A worker thread borrows one for a chunk, and waits for it."""

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from aioloader.errors import UnusableFunctionError, describe
from aioloader.runtime.processes import pickling
from aioloader.runtime.processes.child import Code
from aioloader.runtime.processes.exchange import NO_CALL
from aioloader.runtime.processes.worker import Abandoned, Worker, WorkerDied

Call: TypeAlias = tuple[int, tuple[Any, ...]]
"""A seed for the global generators, and the arguments."""


class ProcessPool:
    """Workers start when first needed, and last from one epoch to the next."""

    def __init__(self, size: int) -> None:
        if os.name != "posix":
            raise ValueError('executor="process" needs Linux or macOS')
        self._size, self._owner = size, os.getpid()
        self._slots = threading.Semaphore(size)
        self._idle: list[Worker] = []
        self._all: set[Worker] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessPool, (self._size,)

    @contextlib.contextmanager
    def borrow(self, abandoned: Callable[[], bool]) -> Iterator[Worker]:
        with self._slots:
            if abandoned():
                raise Abandoned
            worker = self._living_worker()
            try:
                yield worker
            finally:
                (self._idle.append if worker.alive else self._retire)(worker)

    def _living_worker(self) -> Worker:
        with contextlib.suppress(IndexError):
            while not (worker := self._idle.pop()).alive:
                self._retire(worker)
            return worker
        self._all.add(worker := Worker())
        return worker

    def _retire(self, worker: Worker) -> None:
        self._all.discard(worker)
        worker.close()

    def session(self) -> "Session":
        if self._owner != os.getpid():  # the workers are those of the process that was forked
            ProcessPool.__init__(self, self._size)
        return Session(self)

    def close(self) -> None:
        """It takes no lock, so a finalizer may call it. Later work starts new workers."""
        if self._owner == os.getpid():
            for worker in self._all.copy():
                worker.kill()
            with contextlib.suppress(IndexError):
                while True:
                    self._retire(self._idle.pop())


class Session:
    """One iteration's use of the pool. It pickles each function anew, so that the workers see
    what was changed in it between epochs."""

    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool
        self._pickled: dict[object, tuple[bytes, Code]] = {}
        self._pickling = threading.Lock()

    def map(
        self,
        key: object,
        function: Callable[..., Any],
        calls: Sequence[Call],
        abandoned: Callable[[], bool],
    ) -> list[Any]:
        """Each call's result or exception. `key` is the same whenever `function` is."""
        try:
            return self._results(self._pickle(key, function), calls, abandoned)
        except (Abandoned, UnusableFunctionError) as error:
            return [error] * len(calls)

    def _pickle(self, key: object, function: Callable[..., Any]) -> tuple[bytes, Code]:
        with self._pickling:
            if key not in self._pickled:
                try:
                    pickled = pickling.dumps(function, in_worker=False)
                    code = Code(pickled, list(sys.path), os.getcwd())
                except Exception as error:
                    raise _unsendable("pickled", describe(error)) from error
                digest = hashlib.sha256(code.pickled + os.fsencode(code.folder)).digest()
                self._pickled = {**self._pickled, key: (digest, code)}
            return self._pickled[key]

    def _results(
        self, function: tuple[bytes, Code], calls: Sequence[Call], abandoned: Callable[[], bool]
    ) -> list[Any]:
        """Calls that can't cross together go one by one, which shows whose fault it is."""
        try:
            return self._send(function, calls, abandoned)
        except (Abandoned, UnusableFunctionError):
            raise
        except Exception as error:
            failure = error.with_traceback(None)
        if isinstance(failure, WorkerDied) and (place := failure.call) != NO_CALL:
            others = [*calls[:place], *calls[place + 1 :]]
            results = self._results(function, others, abandoned) if others else []
            return [*results[:place], failure, *results[place:]]
        if len(calls) == 1:
            return [failure]
        return [self._results(function, [call], abandoned)[0] for call in calls]

    def _send(
        self, function: tuple[bytes, Code], calls: Sequence[Call], abandoned: Callable[[], bool]
    ) -> list[Any]:
        packed = pickling.pack(calls, in_worker=False)
        kept = frozenset(digest for digest, _ in self._pickled.values())
        for last_try in (False, True):  # an idle worker may have been killed a moment ago
            try:
                with self._pool.borrow(abandoned) as worker:
                    reply = worker.run(*function, kept, packed, abandoned)
                    results = worker.exchange.take(reply.sizes or [])
                break
            except WorkerDied as death:
                if death.call != NO_CALL:
                    raise
                if last_try:
                    raise _unsendable("loaded in a worker process", str(death)) from None
        if reply.unloadable:
            raise _unsendable("loaded in a worker process", reply.unloadable)
        if reply.unpicklable:
            raise TypeError(f"the sample can't pass between processes: {reply.unpicklable}")
        return list(pickling.unpack(results))


def _unsendable(verb: str, reason: str) -> UnusableFunctionError:
    return UnusableFunctionError(
        f"the function can't be {verb}: {reason}. Make such things as locks and open files on "
        'its first call, or pass executor="thread"'
    )
