"""The indexes of the videos that this process has used last."""

import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass

import cachetools

from aioloader.codecs.video.index import VideoIndex
from aioloader.storage.interface import Info

_MOST_BYTES = 64 * 1024 * 1024
_ENTRY_BYTES = 2048


@dataclass(frozen=True, slots=True)
class Indexed:
    """One version of a file, and its index. Without one, a remote file must be read whole."""

    info: Info
    index: VideoIndex | None

    @property
    def nbytes(self) -> int:
        return _ENTRY_BYTES + (0 if self.index is None else self.index.nbytes)


class Indexes:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._kept = cachetools.LRUCache[Hashable, Indexed](_MOST_BYTES, lambda one: one.nbytes)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Indexed | None:
        with self._lock:
            return self._kept.get(key)

    def put(self, key: Hashable, indexed: Indexed) -> None:
        if indexed.nbytes <= _MOST_BYTES:
            with self._lock:
                self._kept[key] = indexed


indexes = Indexes()
if hasattr(os, "register_at_fork"):  # another thread may hold the lock
    os.register_at_fork(after_in_child=lambda: Indexes.__init__(indexes))
