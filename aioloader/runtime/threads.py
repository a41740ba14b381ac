"""Threads for blocking work.

`ThreadPoolExecutor` joins its threads at exit, so one stuck call would keep the process alive.
It has no priorities either.
"""

import asyncio
import atexit
import contextlib
import functools
import heapq
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from aioloader.runtime.loops import call_soon
from aioloader.runtime.numa import Node

T = TypeVar("T")

_IDLE_SECONDS = 10.0
_EXIT_GRACE_SECONDS = 0.5


class _Job(NamedTuple):
    priority: int
    ticket: int
    run: Callable[[], None]


def _run_for(future: "asyncio.Future[Any]", function: Callable[..., Any], *args: Any) -> None:
    if future.cancelled():
        return
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = function(*args), None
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
        long_lived: bool = False,
        node: Node | None = None,
    ) -> None:
        self._name = name
        self._node = node
        self._max_threads = max_threads
        self._tickets = itertools.count()
        self._closed = False
        self._reset()
        _pools.add(self)
        if long_lived and hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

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

    def _submit(self, run: Callable[[], None], priority: int) -> bool:
        with self._changed:
            if self._closed:
                return False
            heapq.heappush(self._jobs, _Job(priority, next(self._tickets), run))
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
            job.run()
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
            self._jobs.clear()
            self._changed.notify_all()

    def join(self, deadline: float) -> None:
        for thread in tuple(self._threads):
            thread.join(max(0.0, deadline - time.monotonic()))


_pools: "weakref.WeakSet[ThreadPool]" = weakref.WeakSet()

shared_pool = ThreadPool("aioloader-shared", max_threads=32, long_lived=True)
"""For blocking work that belongs to no stage."""


@atexit.register
def _wind_down() -> None:
    # A daemon thread that returns from C++ or Rust into a finalised interpreter can abort it.
    pools = tuple(_pools)
    for pool in pools:
        pool.close()
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    for pool in pools:
        pool.join(deadline)
