"""One lasting thread for the calls of an object that may not be thread-safe.

A lock would do for a file handle, but a sqlite connection works only on the thread that made it.
So an object keeps its thread for life, whichever loaders and views reach it.
"""

import concurrent.futures
import functools
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Jobs: TypeAlias = "queue.SimpleQueue[Callable[[], None] | None]"

_MOST_THREADS = 64  # further objects share them


class OwnThread:
    """It starts with the first call, and ends once nothing refers to this."""

    def __init__(self) -> None:
        self._starts: dict[int, _Worker] = {}

    def _worker(self) -> "_Worker":
        """A forked child has none of its parent's threads."""
        process = os.getpid()
        return self._starts.get(process) or self._starts.setdefault(process, _Worker())

    @property
    def busy(self) -> bool:
        return bool(self._worker().pending)

    def submit(self, function: Callable[..., T], *args: Any) -> "concurrent.futures.Future[T]":
        worker = self._worker()
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        worker.pending.add(outcome)
        worker.jobs.put(functools.partial(_run, worker.pending, outcome, function, *args))
        return outcome

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Block until it has run there."""
        if threading.current_thread() is self._worker().thread:
            return function(*args)
        return self.submit(function, *args).result()


class _Worker:
    def __init__(self) -> None:
        self.jobs: _Jobs = queue.SimpleQueue()
        self.pending: set[object] = set()
        self.thread = threading.Thread(
            target=_serve, args=(self.jobs,), name="aioloader-object", daemon=True
        )
        self.thread.start()
        weakref.finalize(self, self.jobs.put, None).atexit = False


def _serve(jobs: _Jobs) -> None:
    while (job := jobs.get()) is not None:
        job()
        del job  # or the thread would keep its object alive


def _run(
    pending: set[object],
    outcome: "concurrent.futures.Future[T]",
    function: Callable[..., T],
    *args: Any,
) -> None:
    settle: Callable[[], None] | None = None
    if outcome.set_running_or_notify_cancel():
        try:
            settle = functools.partial(outcome.set_result, function(*args))
        except BaseException as error:
            settle = functools.partial(outcome.set_exception, error)
    pending.discard(outcome)  # first, so that the caller finds the thread free
    if settle is not None:
        settle()


class Access:
    """How one object is called. Whoever holds this must also hold the object."""

    def __init__(self, thread: OwnThread) -> None:
        self.thread = thread
        self._slots: dict[tuple[int, int], threading.Semaphore] = {}

    def slots(self, cap: int) -> threading.Semaphore:
        return self._slots.setdefault((cap, os.getpid()), threading.Semaphore(cap))


_accesses: "weakref.WeakValueDictionary[int, Access]" = weakref.WeakValueDictionary()
_threads: "weakref.WeakValueDictionary[int, OwnThread]" = weakref.WeakValueDictionary()
_endless = OwnThread()
_made = itertools.count()


def new_thread() -> OwnThread:
    return _threads.setdefault(next(_made) % _MOST_THREADS, OwnThread())


def access_to(target: object, thread: OwnThread) -> Access:
    """`thread` becomes the object's own, unless it has one."""
    # The end of an object with `__slots__` can't be noticed, so its thread must never end.
    watchable = bool(type(target).__weakrefoffset__)
    fresh = Access(thread if watchable else _endless)
    access = _accesses.setdefault(id(target), fresh)
    if access is fresh and watchable:
        weakref.finalize(target, lambda _kept_until_now: None, access).atexit = False
    return access
