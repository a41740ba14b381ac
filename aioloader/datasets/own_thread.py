"""One lasting thread for the calls of an object that may not be thread-safe.

A lock would do for a file handle, but a sqlite connection works only on the thread that made it.
So an object keeps its thread for life, whichever loaders and views reach it.
"""

import itertools
import weakref

from aioloader.runtime.threads import ThreadPool

_MOST_THREADS = 64  # further objects share them


class OwnThread:
    """A pool of one thread, which starts with the first call and ends once this is unused."""

    def __init__(self) -> None:
        self.pool = ThreadPool("aioloader-object", max_threads=1, idle_seconds=None)
        weakref.finalize(self, self.pool.close).atexit = False


_by_object: dict[int, OwnThread] = {}
_threads: "weakref.WeakValueDictionary[int, OwnThread]" = weakref.WeakValueDictionary()
_endless = OwnThread()
_made = itertools.count()


def new_thread() -> OwnThread:
    return _threads.setdefault(next(_made) % _MOST_THREADS, OwnThread())


def thread_of(target: object, offered: OwnThread) -> ThreadPool:
    """`offered` becomes the object's own, unless it has one."""
    # The end of an object with `__slots__` can't be noticed, so its thread must never end.
    if not type(target).__weakrefoffset__:
        return _endless.pool
    if id(target) not in _by_object:
        weakref.finalize(target, _by_object.pop, id(target), None).atexit = False
    return _by_object.setdefault(id(target), offered).pool
