"""A disk cache's folder. Every call blocks, and is safe beside other threads and processes.

Entries are written under the folder's lock to one scratch name, and then renamed. So a process
that is killed leaves at most that file behind, and the next write replaces it. Reads take no
lock. An entry's modification time is that of its last use.
"""

import contextlib
import hashlib
import heapq
import json
import os
import struct
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from aioloader.errors import StorageError
from aioloader.storage import local
from aioloader.storage.interface import Content, Info

VERSION = 1
COUNTS = ("bytes", "entries", "hits", "misses", "evictions")

_HEADER = struct.Struct("<4sIqI")  # magic, CRC-32 of all that follows, file size, version's length
_MAGIC = b"alc1"
_CHECKED_FROM = 8
_LEDGER_BYTES = 256
_LOCK_SECONDS = 30.0
_FEWEST_CANDIDATES = 1024


class CacheFiles:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._entries = folder / f"entries-v{VERSION}"
        self._ledger = folder / "aioloader-cache.json"
        self._oldest: list[tuple[int, int, str]] = []

    def get(self, key: str) -> Content | None:
        """A damaged entry is a missing one."""
        path = self._path(key)
        try:
            stored = local.read_file(path)
            magic, checksum, size, length = _HEADER.unpack_from(stored)
        except (StorageError, struct.error):
            return None
        if magic != _MAGIC or checksum != zlib.crc32(memoryview(stored)[_CHECKED_FROM:]):
            return None
        with contextlib.suppress(OSError):  # evicted meanwhile, or read-only
            _mark_used(path)
        version = stored[_HEADER.size : _HEADER.size + length].decode(errors="surrogateescape")
        info = Info(None if size < 0 else size, version or None)
        return Content(stored[_HEADER.size + length :], info)

    def put(self, key: str, content: Content) -> int:
        """Gives the number of entries that had to go."""
        size, version, _ = content.info
        tag = (version or "").encode(errors="surrogateescape")
        head = _HEADER.pack(_MAGIC, 0, -1 if size is None else size, len(tag))[_CHECKED_FROM:] + tag
        head = _MAGIC + zlib.crc32(content.data, zlib.crc32(head)).to_bytes(4, "little") + head
        needed, path = len(head) + len(content.data), self._path(key)
        if needed > self._max_bytes:
            return 0
        scratch = self._entries / "incoming"
        with self._books() as books:
            evictions = books["evictions"]
            _remove(path, books)
            self._evict(books, self._max_bytes - needed)
            # Booked first: after a kill the count is too high, until the next scan, never too low.
            books.update(bytes=needed, entries=1)
            self._save(books)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(scratch, "wb") as file:
                    file.writelines((head, content.data))
                _mark_used(scratch)
                os.replace(scratch, path)
            except OSError:
                scratch.unlink(missing_ok=True)
                books.update(bytes=-needed, entries=-1)
                self._save(books)
                raise
            return books["evictions"] - evictions

    def tally(self, counts: Counter[str]) -> Counter[str]:
        """Add to the folder's totals, and give them."""
        with self._books() as books:
            books.update(counts)
            self._evict(books, self._max_bytes)
            self._save(books)
            return books

    def totals(self) -> Counter[str]:
        """It makes no folder where there is none."""
        if not self._ledger.exists():
            return Counter()
        with self._books() as books:
            return books

    def clear(self) -> None:
        if self._ledger.exists():
            with self._books():
                for _, _, path in self._scan():
                    os.remove(path)
                (self._entries / "incoming").unlink(missing_ok=True)
                self._save(Counter())

    def _path(self, key: str) -> str:
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return os.path.join(self._entries, name[:2], name[2:])

    @contextlib.contextmanager
    def _books(self) -> Iterator[Counter[str]]:
        from filelock import FileLock

        self._folder.mkdir(parents=True, exist_ok=True)
        # A new lock each time excludes other threads as well, and no fork inherits it held.
        with FileLock(self._folder / "aioloader-cache.lock", _LOCK_SECONDS, poll_interval=0.001):
            yield self._load()

    def _load(self) -> Counter[str]:
        try:
            saved = json.loads(self._ledger.read_bytes())
            if saved["version"] != VERSION:
                raise StorageError(
                    f"the cache in {self._folder} has version {saved['version']!r}, and this "
                    f"aioloader reads version {VERSION}. Upgrade aioloader, or use another folder."
                )
            return Counter({name: int(saved[name]) for name in COUNTS})
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            books: Counter[str] = Counter()
            self._recount(books)
            return books

    def _save(self, books: Counter[str]) -> None:
        # In place: replacing a file makes ext4 flush it. A torn ledger is rebuilt by a scan.
        text = json.dumps({"version": VERSION, **{name: books[name] for name in COUNTS}})
        with open(os.open(self._ledger, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(text.ljust(_LEDGER_BYTES).encode())

    def _evict(self, books: Counter[str], down_to: int) -> None:
        """One scan finds candidates for many evictions. Whatever came later is newer."""
        while books["bytes"] > down_to:
            if not self._oldest:
                self._recount(books)
                continue
            used, _, path = self._oldest.pop()
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path).st_mtime_ns == used:
                    _remove(path, books)
                    books["evictions"] += 1

    def _recount(self, books: Counter[str]) -> None:
        def counted() -> Iterator[tuple[int, int, str]]:
            for entry in self._scan():
                books.update(bytes=entry[1], entries=1)
                yield entry

        wanted = max(_FEWEST_CANDIDATES, books["entries"] // 8)
        books["bytes"] = books["entries"] = 0
        self._oldest = heapq.nsmallest(wanted, counted())[::-1]

    def _scan(self) -> Iterator[tuple[int, int, str]]:
        for path in self._entries.glob("??/*"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                yield status.st_mtime_ns, status.st_size, str(path)


def _mark_used(path: str | Path) -> None:
    now = time.time_ns()  # the kernel's own stamps are too coarse to order reads
    os.utime(path, ns=(now, now))


def _remove(path: str, books: Counter[str]) -> None:
    with contextlib.suppress(FileNotFoundError):
        size = os.stat(path).st_size
        os.remove(path)
        books.update(bytes=-size, entries=-1)
