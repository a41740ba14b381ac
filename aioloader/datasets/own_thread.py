"""One lasting thread for the calls of an object that may not be thread-safe.

A lock would do for a file handle, but a sqlite connection works only on the thread that made it.
So an object keeps its thread for life, whichever loaders and views reach it.
"""

import itertools
import threading
import weakref

from aioloader.runtime import activity
from aioloader.runtime.threads import ThreadPool

_MOST_THREADS = 64  # further objects share them


class OwnThread:
    """A pool of one thread, which starts with the first call and ends once this is unused."""

    def __init__(self) -> None:
        self.pool = ThreadPool("aioloader-object", max_threads=1, idle_seconds=None)
        weakref.finalize(self, self.pool.close).atexit = False


class Access:
    """How one object is called. Whoever holds this must also hold the object."""

    def __init__(self, own: OwnThread) -> None:
        self._own, self.thread = own, own.pool
        self._slots: dict[tuple[int, int], threading.Semaphore] = {}

    def slots(self, cap: int) -> threading.Semaphore:
        return self._slots.setdefault((cap, activity.forks), threading.Semaphore(cap))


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
