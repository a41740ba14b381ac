"""Threads for blocking work.

`ThreadPoolExecutor` joins its threads at exit, so one stuck call would keep the process alive.
It has no priorities either.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import heapq
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from aioloader.runtime import activity
from aioloader.runtime.loops import call_soon
from aioloader.runtime.numa import Node
from aioloader.runtime.user_errors import as_failure

T = TypeVar("T")

_IDLE_SECONDS = 10.0


class _Job(NamedTuple):
    priority: int
    ticket: int
    run: Callable[[], None]
    drop: Callable[[], object] | None


def _run_for(future: "asyncio.Future[Any]", function: Callable[..., Any], *args: Any) -> None:
    if future.cancelled():
        return
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = function(*args), None
    except asyncio.CancelledError as error:  # it would cancel the task that waits
        outcome = None, as_failure(error)
    except BaseException as error:
        outcome = None, error
    call_soon(future.get_loop(), _settle, future, outcome)


def _settle(future: "asyncio.Future[Any]", outcome: tuple[Any, BaseException | None]) -> None:
    # Errors travel as results, because a future refuses StopIteration as its exception.
    if not future.done():
        future.set_result(outcome)


class ThreadPool:
    """Daemon threads that start when needed and leave when idle. Low priorities run first."""

    def __init__(
        self,
        name: str,
        max_threads: int | None = None,
        node: Node | None = None,
    ) -> None:
        self._name = name
        self._node = node
        self._max_threads = max_threads
        self._tickets = itertools.count()
        self._closed = False
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._jobs: list[_Job] = []
        self._threads: set[threading.Thread] = set()
        self._idle = 0

    async def run(self, function: Callable[..., T], *args: Any, priority: int = 0) -> T:
        """Cancelling drops a job that has not started and abandons one that has."""
        future = asyncio.get_running_loop().create_future()
        if not self._submit(functools.partial(_run_for, future, function, *args), priority):
            raise asyncio.CancelledError
        result: T
        result, error = await future
        if error is not None:
            raise error
        return result

    def submit(self, function: Callable[[], T]) -> "concurrent.futures.Future[T]":
        """For a caller that is a thread."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def run() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        if not self._submit(run, 0, future.cancel):
            future.cancel()
        return future

    def share(self, work: Callable[[int], None], count: int) -> None:
        """From one of the pool's threads: do `work` for `range(count)`, with any that come free.

        It waits only for parts that others have begun, so it can't deadlock a full pool.
        """
        parts, errors, ended = deque(range(count)), [], threading.Semaphore(0)

        def take_parts() -> None:
            with contextlib.suppress(IndexError):
                while True:
                    part = parts.popleft()
                    try:
                        work(part)
                    except BaseException as error:
                        errors.append(error)
                    ended.release()

        for _ in range(min(count, self._max_threads or 1) - 1):
            self._submit(take_parts, priority=-1)
        take_parts()
        for _ in range(count):
            ended.acquire()
        if errors:
            raise errors[0]

    def _submit(
        self, run: Callable[[], None], priority: int, drop: Callable[[], object] | None = None
    ) -> bool:
        with self._changed:
            if self._closed:
                return False
            heapq.heappush(self._jobs, _Job(priority, next(self._tickets), run, drop))
            if len(self._jobs) > self._idle and len(self._threads) != self._max_threads:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
            self._changed.notify()
            return True

    def _serve(self) -> None:
        if self._node is not None:
            self._node.pin()
        while (job := self._next_job()) is not None:
            activity.begin_job()
            job.run()
            activity.end_job()
            del job  # or the thread would keep the job's samples alive while it waits

    def _next_job(self) -> _Job | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._jobs:
                return heapq.heappop(self._jobs)
            self._threads.discard(threading.current_thread())
            return None

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    def close(self) -> None:
        """Drop the waiting jobs. Each thread leaves when its current job returns."""
        with self._changed:
            self._closed = True
            while self._jobs:
                if drop := self._jobs.pop().drop:
                    drop()
            self._changed.notify_all()


_pools: "weakref.WeakSet[ThreadPool]" = weakref.WeakSet()

shared_pool = ThreadPool("aioloader-shared", max_threads=32)
"""For blocking work that belongs to no stage."""


def _forget_the_parents_threads() -> None:
    for pool in tuple(_pools):
        pool._reset()


activity.after_fork(_forget_the_parents_threads)


@atexit.register
def _wind_down() -> None:
    # A daemon thread crashes the process if its library is unloaded under it, or if it returns
    # from C++ or Rust into a finalised interpreter.
    pools = tuple(_pools)
    for pool in pools:
        pool.close()
    activity.wait_while_computing(lambda: any(pool.busy for pool in pools))
