"""A loader's worker processes. A worker thread borrows one for a chunk, and waits for it."""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from aioloader.errors import UnusableFunctionError, describe
from aioloader.runtime.processes import pickling
from aioloader.runtime.processes.child import Code, Reply
from aioloader.runtime.processes.exchange import NO_CALL
from aioloader.runtime.processes.worker import Abandoned, TimedOut, Worker, WorkerDied

Call: TypeAlias = tuple[int | None, tuple[Any, ...]]
"""A seed for the global generators and the function's own, and the arguments."""


class ProcessPool:
    """Workers start when first needed, and last from one epoch to the next."""

    def __init__(self, size: int) -> None:
        if os.name != "posix":
            raise ValueError('executor="process" needs Linux or macOS')
        self.size, self._owner = size, os.getpid()
        self._slots = threading.Semaphore(size)
        self._idle: list[Worker] = []
        self._all: set[Worker] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessPool, (self.size,)

    @contextlib.contextmanager
    def borrow(self, abandoned: Callable[[], bool], extra: bool = False) -> Iterator[Worker]:
        """An `extra` one is held for long, and so doesn't count towards the pool's size."""
        with contextlib.nullcontext() if extra else self._slots:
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
            ProcessPool.__init__(self, self.size)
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
        self._pool, self.size = pool, pool.size
        self._pickled: dict[object, tuple[bytes, Code]] = {}
        self._pickling = threading.Lock()

    def map(
        self,
        key: object,
        function: Callable[..., Any],
        calls: Sequence[Call],
        abandoned: Callable[[], bool],
        timeout: float | None = None,
    ) -> list[Any]:
        """Each call's result or exception. `key` is the same whenever `function` is.

        `timeout` is for all the calls together, from the start of the first.
        """
        try:
            send = functools.partial(self._send, self._pickle(key, function), abandoned, timeout)
            return _results(send, calls)
        except (Abandoned, UnusableFunctionError) as error:
            return [error] * len(calls)
        except TimedOut:
            return [TimeoutError(f"no answer within the timeout of {timeout:g} s")] * len(calls)

    @contextlib.contextmanager
    def dedicated(
        self, function: Callable[..., Any], abandoned: Callable[[], bool]
    ) -> Iterator[Callable[..., Any]]:
        """Gives `call(seed, *arguments)`, whose calls all go to one new copy of `function`."""
        code, digest = _code_of(function), os.urandom(32)
        with self._pool.borrow(abandoned, extra=True) as worker:

            def call(seed: int | None, *arguments: Any) -> Any:
                calls = pickling.pack([(seed, arguments)], in_worker=False)
                reply = worker.run(digest, code, frozenset([digest]), calls, abandoned, None)
                [result] = _unpacked(reply, worker.exchange.take(reply.sizes or []))
                if isinstance(result, Exception):
                    raise result
                return result

            try:
                yield call
            except BaseException:
                worker.kill()  # the copy may still be at work
                raise

    def _pickle(self, key: object, function: Callable[..., Any]) -> tuple[bytes, Code]:
        with self._pickling:
            if key not in self._pickled:
                code = _code_of(function)
                digest = hashlib.sha256(code.pickled + os.fsencode(code.folder)).digest()
                self._pickled = {**self._pickled, key: (digest, code)}
            return self._pickled[key]

    def _send(
        self,
        function: tuple[bytes, Code],
        abandoned: Callable[[], bool],
        timeout: float | None,
        calls: Sequence[Call],
    ) -> list[Any]:
        packed = pickling.pack(calls, in_worker=False)
        kept = frozenset(digest for digest, _ in self._pickled.values())
        for last_try in (False, True):  # an idle worker may have been killed a moment ago
            try:
                with self._pool.borrow(abandoned) as worker:
                    reply = worker.run(*function, kept, packed, abandoned, timeout)
                    results = worker.exchange.take(reply.sizes or [])
                break
            except WorkerDied as death:
                if death.call != NO_CALL:
                    raise
                if last_try:
                    raise _unsendable("loaded in a worker process", str(death)) from None
        return _unpacked(reply, results)


def _code_of(function: Callable[..., Any]) -> Code:
    try:
        return Code(pickling.dumps(function, in_worker=False), list(sys.path), os.getcwd())
    except Exception as error:
        raise _unsendable("pickled", describe(error)) from error


def _unpacked(reply: Reply, results: list[memoryview]) -> list[Any]:
    if reply.unloadable:
        raise _unsendable("loaded in a worker process", reply.unloadable)
    if reply.unpicklable:
        raise TypeError(f"the sample can't pass between processes: {reply.unpicklable}")
    return list(pickling.unpack(results))


def _results(send: Callable[[Sequence[Call]], list[Any]], calls: Sequence[Call]) -> list[Any]:
    """Calls that can't cross together go one by one, which shows whose fault it is."""
    try:
        return send(calls)
    except (Abandoned, TimedOut, UnusableFunctionError):
        raise
    except Exception as error:
        failure = error.with_traceback(None)
    if isinstance(failure, WorkerDied) and (place := failure.call) != NO_CALL:
        others = [*calls[:place], *calls[place + 1 :]]
        results = _results(send, others) if others else []
        return [*results[:place], failure, *results[place:]]
    if len(calls) == 1:
        return [failure]
    return [_results(send, [call])[0] for call in calls]


def _unsendable(verb: str, reason: str) -> UnusableFunctionError:
    return UnusableFunctionError(
        f"the function can't be {verb}: {reason}. Make such things as locks and open files on "
        'its first call, or pass executor="thread"'
    )
