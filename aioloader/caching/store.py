"""One recipe's entries: finding them, adding to them, and making room. All its calls block."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from aioloader.caching.entries import aligned
from aioloader.caching.folder import INDEX, LockedFolder, locked
from aioloader.caching.index import RECORD, Index, segment_path
from aioloader.caching.keys import Identity, short_hash

_SEGMENTS = 16
"""To a full folder. A segment is the least that can be given back."""
_WORTH_KEEPING = 0.75
"""A full folder drops a segment in which no more than this share is still of use."""
_REST_FACTOR = 50
"""A search for room that finds none is followed by a rest of so many times its length."""
_REST_AFTER_ERROR_SECONDS = 60.0


class NewEntry(NamedTuple):
    identity: Identity
    data: bytes
    checksum: int

    @property
    def cost(self) -> int:
        return len(self.data) + RECORD.size


class Store:
    """Any thread may use it. `files` gives those that the dataset has now."""

    def __init__(
        self,
        recipe: Path,
        max_bytes: int,
        files: Callable[[], Iterable[str]],
        on_error: Callable[[OSError], None],
    ) -> None:
        self._recipe, self._max_bytes, self._on_error = recipe, max_bytes, on_error
        self._list_files, self._files = files, set[int]()
        self.index = Index(recipe)
        self.evictions = 0
        self._versions: dict[int, int] = {}
        """The latest seen of each file that has missed, as any that has changed does."""
        self._index_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._counted = False
        self._next_search = self._next_write = 0.0

    def refresh(self) -> None:
        try:
            self._catch_up()
        except OSError as error:
            self._on_error(error)

    def _catch_up(self) -> None:
        with self._index_lock:
            self.index.refresh()

    def has_file(self, file: str) -> bool:
        return short_hash(file) in self.index.files

    def find(self, identities: Sequence[Identity | None]) -> list[memoryview | None]:
        keys = [b"" if identity is None else identity.key for identity in identities]
        if not all(map(self.index.records.__contains__, keys)):
            self.refresh()
        return list(map(self._find, keys))

    def _find(self, key: bytes) -> memoryview | None:
        if (record := self.index.records.get(key)) is None:
            return None
        if (entry := self.index.read(record)) is None:
            with self._index_lock:
                self.index.discard(key)
        return entry

    def add(self, entries: Sequence[NewEntry]) -> None:
        """Keep those that fit."""
        with self._write_lock:
            if time.monotonic() < self._next_write:
                return
            for (file, version, _), _, _ in entries:
                self._versions[short_hash(file)] = short_hash(version)
            try:
                search = time.monotonic() >= self._next_search
                with locked(self._recipe.parent) as folder:
                    left = self._add_what_fits(folder, entries)
                if left and search:
                    # Listing a million files would hold up the other ranks.
                    self._files = self._files or set(map(short_hash, self._list_files()))
                    with locked(self._recipe.parent) as folder:
                        self._make_room(folder, sum(entry.cost for entry in left))
                        self._add_what_fits(folder, left)
            except OSError as error:
                self._next_write = time.monotonic() + _REST_AFTER_ERROR_SECONDS
                self._counted = False
                self._on_error(error)

    def _add_what_fits(self, folder: LockedFolder, entries: Sequence[NewEntry]) -> list[NewEntry]:
        """Gives those for which more room would help."""
        self._catch_up()
        if not (self._counted and folder.used):
            folder.recount()
            self._counted = True
        room, fitting, left = self._max_bytes - folder.used, [], []
        for key, entry in {entry.data[:16]: entry for entry in entries}.items():
            if key in self.index.records or entry.cost > self._max_bytes:
                continue
            if entry.cost <= room:
                fitting.append(entry)
                room -= entry.cost
            else:
                left.append(entry)
        if fitting:
            folder.set_used(self._max_bytes - room)
        while fitting:
            fitting = self._append(fitting)
        return left

    def _append(self, entries: list[NewEntry]) -> list[NewEntry]:
        """As many as one segment takes. Gives the rest."""
        segment, start = self._open_segment()
        records, end = [], start
        for (file, version, _), data, checksum in entries:
            hashes = short_hash(file), short_hash(version)
            records.append(RECORD.pack(data[:16], segment, end, len(data), checksum, *hashes))
            if (end := end + len(data)) >= self._max_bytes // _SEGMENTS:
                break
        # Written, not stored through a map, where a full disk would be a SIGBUS.
        pieces = [entry.data for entry in entries[: len(records)]]
        _write(segment_path(self._recipe, segment), start, pieces, undo=True)
        _write(self._recipe / INDEX, self.index.end, [b"".join(records)])
        self._catch_up()
        return entries[len(records) :]

    def _open_segment(self) -> tuple[int, int]:
        """The segment to add to, and where."""
        if (segment := self.index.last_segment) is not None:
            with contextlib.suppress(FileNotFoundError):
                size = segment_path(self._recipe, segment).stat().st_size
                if size < self._max_bytes // _SEGMENTS and size == aligned(size):
                    return segment, size
        self._recipe.mkdir(exist_ok=True)
        return int.from_bytes(os.urandom(8)), 0  # so that no name is ever used twice

    def _make_room(self, folder: LockedFolder, needed: int) -> None:
        """Only what is of no use goes, so data that doesn't fit never evicts itself."""
        used, most, started = folder.used, self._max_bytes - needed, time.thread_time()
        folder.recount()
        if folder.used > most:
            self._drop_outdated()
            folder.recount()
        folder.remove_unused(self._recipe, most)
        if folder.used >= used:
            self._next_search = time.monotonic() + _REST_FACTOR * (time.thread_time() - started)

    def _drop_outdated(self) -> None:
        self._catch_up()
        with self._index_lock:
            records = list(self.index)
        useful = Counter[int]()
        for _, segment, _, size, _, file, version in records:
            if file in self._files and self._versions.get(file, version) == version:
                useful[segment] += size
        by_path = {segment_path(self._recipe, segment): size for segment, size in useful.items()}
        outdated = [
            path
            for path in self._recipe.glob("*.data")
            if by_path.get(path, 0) <= _WORTH_KEEPING * path.stat().st_size
        ]
        for path in outdated:
            path.unlink()
        if outdated:
            left = {s for s in useful if segment_path(self._recipe, s).exists()}
            kept = [RECORD.pack(*record) for record in records if record.segment in left]
            (draft := self._recipe / "index.new").unlink(missing_ok=True)
            _write(draft, 0, [b"".join(kept)])
            draft.replace(self._recipe / INDEX)
            self.evictions += len(records) - len(kept)
            self._catch_up()


def _write(path: Path, start: int, pieces: list[bytes], undo: bool = False) -> None:
    """With `undo`, a failure gives the disk its room back."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        # One call for all, since each one queues for the GIL while the folder is locked.
        done = os.pwritev(descriptor, pieces[:512], start)
        if done < sum(map(len, pieces)):
            whole = memoryview(b"".join(pieces))
            while done < len(whole):
                done += os.pwrite(descriptor, whole[done:], start + done)
    except OSError:
        if undo:
            os.ftruncate(descriptor, start)
        raise
    finally:
        os.close(descriptor)
