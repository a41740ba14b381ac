"""The latest things that an iteration's threads did, in a fixed amount of memory."""

import struct
import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

ACTIVITIES = ("fetch", "decode", "transform", "collate", "fetching", "held back", "waiting")

_RECORD = struct.Struct("<BQddq")
_PAGE_BYTES = 1000 * _RECORD.size
_PAGES = 50


class Span(NamedTuple):
    activity: str
    thread: int
    start: float
    end: float
    samples: int


class Recording(NamedTuple):
    pages: tuple[bytes, ...]
    dropped: int
    """How many earlier records made way for these."""
    unfinished: tuple[Span, ...] = ()

    def spans(self) -> Iterator[Span]:
        for page in self.pages:
            for activity, thread, end, seconds, samples in _RECORD.iter_unpack(page):
                yield Span(ACTIVITIES[activity], thread, end - seconds, end, samples)
        yield from self.unfinished


class Timeline:
    """Full pages never change, so snapshots share them and cost almost nothing."""

    def __init__(self) -> None:
        self._full: deque[bytes] = deque(maxlen=_PAGES)
        self._filled = 0
        self._page = bytearray()
        self._lock = threading.Lock()

    def add(self, activity: int, end: float, seconds: float, samples: int = 0) -> None:
        """`activity` is a place in `ACTIVITIES`. The calling thread is the one that did it."""
        record = _RECORD.pack(activity, threading.get_ident(), end, seconds, samples)
        with self._lock:
            self._page += record
            if len(self._page) >= _PAGE_BYTES:
                self._full.append(bytes(self._page))
                self._filled += 1
                self._page.clear()

    def snapshot(self) -> Recording:
        with self._lock:
            dropped = (self._filled - len(self._full)) * _PAGE_BYTES // _RECORD.size
            return Recording((*self._full, bytes(self._page)), dropped)
