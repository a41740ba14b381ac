"""The executor for blocking work.

`ThreadPoolExecutor` joins its threads at exit, so one stuck call would keep the process alive.
It has no priorities either, and nor has anyio's `to_thread`.
"""

import asyncio
import atexit
import contextlib
import functools
import heapq
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

from aioloader.runtime import activity, fallbacks, loops
from aioloader.runtime.numa import NumaNode
from aioloader.runtime.user_errors import wrapped
from aioloader.runtime.watch import Watch

T = TypeVar("T")


class _Job(NamedTuple):
    priority: int
    ticket: int
    future: "Future[Any]"
    function: Callable[[], Any]
    counter: Callable[[str, int], None] | None


class ThreadPool(Executor):
    """Daemon threads that start when needed and leave when idle. Low priorities run first."""

    def __init__(
        self,
        name: str,
        max_threads: int | None = None,
        node: NumaNode | None = None,
        idle_seconds: float | None = 10.0,
    ) -> None:
        self._name, self._max_threads = name, max_threads
        self._node, self._idle_seconds = node, idle_seconds
        self._tickets = itertools.count()
        self._closed = False
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._jobs: list[_Job] = []
        self._idle = 0
        self.threads: set[threading.Thread] = set()
        self.unfinished: set[Future[Any]] = set()
        self._thread_left = Watch()

    def submit(self, function: Callable[..., T], /, *args: Any, **options: Any) -> "Future[T]":
        """After `shutdown`, the future is a cancelled one."""
        return self._submit(functools.partial(function, *args, **options), 0)

    async def run(self, function: Callable[..., T], *args: Any, priority: int = 0) -> T:
        """Cancelling drops a job that has not started and abandons one that has."""
        future = self._submit(functools.partial(function, *args), priority)
        await loops.wait_for_future(future)
        try:
            return future.result()
        except asyncio.CancelledError as error:  # the function's own, which would cancel this task
            raise wrapped(error) from error

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """The blocking twin of `run`. On one of the pool's own threads it is a plain call."""
        if threading.current_thread() in self.threads:
            return function(*args)
        with activity.resting():
            return self.submit(function, *args).result()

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

    def _submit(self, function: Callable[[], T], priority: int) -> "Future[T]":
        future: Future[T] = Future()
        job = _Job(priority, next(self._tickets), future, function, fallbacks.counter.get())
        with self._changed:
            if self._closed:
                future.cancel()
                return future
            heapq.heappush(self._jobs, job)
            self.unfinished.add(future)
            if len(self._jobs) > self._idle and len(self.threads) != self._max_threads:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self.threads.add(thread)
            self._changed.notify()
        return future

    def _serve(self) -> None:
        if self._node is not None:
            self._node.pin()
        while (job := self._next_job()) is not None:
            activity.begin_job()
            self._run_job(job)
            del job  # or the thread would keep the job's samples alive while it waits
            activity.end_job()
        self._thread_left.notify()

    def _run_job(self, job: _Job) -> None:
        settle: Callable[[], None] | None = None
        if job.future.set_running_or_notify_cancel():
            token = fallbacks.counter.set(job.counter)
            try:
                settle = functools.partial(job.future.set_result, job.function())
            except BaseException as error:
                settle = functools.partial(job.future.set_exception, error)
            fallbacks.counter.reset(token)
        self.unfinished.discard(job.future)  # first, so that whoever waited finds the pool free
        if settle is not None:
            settle()

    def _next_job(self) -> _Job | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed, self._idle_seconds)
            self._idle -= 1
            if self._jobs:
                return heapq.heappop(self._jobs)
            self.threads.discard(threading.current_thread())
            return None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Each thread leaves once there is no job for it."""
        with self._changed:
            self._closed = True
            dropped = [job.future for job in self._jobs if cancel_futures]
            self._changed.notify_all()
        for future in dropped:
            future.cancel()
        for thread in self.threads.copy() if wait else ():
            thread.join()

    def close(self) -> None:
        """Drop the waiting jobs, and don't wait for the running ones."""
        self.shutdown(wait=False, cancel_futures=True)

    async def wait_closed(self) -> None:
        await self._thread_left.until(lambda: not self.threads)


_pools: "weakref.WeakSet[ThreadPool]" = weakref.WeakSet()

shared_pool = ThreadPool("aioloader-shared", max_threads=32)
"""For blocking work that belongs to no stage."""


_slots: "weakref.WeakValueDictionary[object, threading.Semaphore]" = weakref.WeakValueDictionary()
_finding_slots = threading.Lock()


def within_cap(target: object, cap: int | None) -> contextlib.AbstractContextManager[Any]:
    """Lets `cap` threads in at a time, of all that call `target`.

    A call that was given up on still runs, so only the threads can keep a cap.
    """
    if cap is None:
        return contextlib.nullcontext()
    with _finding_slots:  # an entry lasts while a thread holds or awaits one of its slots
        return _slots.setdefault((id(target), cap), threading.Semaphore(cap))


@activity.after_fork
def _forget_the_parents_threads() -> None:
    global _finding_slots
    _finding_slots = threading.Lock()
    _slots.clear()
    for pool in tuple(_pools):
        pool._reset()


@atexit.register
def _wind_down() -> None:
    # A daemon thread crashes the process if its library is unloaded under it, or if it returns
    # from C++ or Rust into a finalised interpreter.
    pools = tuple(_pools)
    for pool in pools:
        pool.close()
    activity.wait_while_computing(lambda: any(pool.threads for pool in pools))
