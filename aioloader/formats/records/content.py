"""What a file of records holds, under its compression and its encoding."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from aioloader.errors import FormatError
from aioloader.storage import contents
from aioloader.storage.contents import Compression
from aioloader.storage.files import File, Range
from aioloader.storage.spool import Copy, Spool

_GAPS_READ_THROUGH = {False: 4 * 1024, True: 256 * 1024}  # by whether the file is remote


class Content:
    """Offsets count the bytes that are left once it is decompressed and in UTF-8."""

    def __init__(
        self, file: File, encoding: str | None, spool: Spool, compression: Compression | None
    ) -> None:
        self.file, self._spool, self._compression = file, spool, compression
        self._encoding = None if encoding is None or contents.is_utf8(encoding) else encoding
        self._copy: Copy | None = None
        self._copying = threading.Lock()
        named_compressed = contents.SUFFIX.search(file.name) and not self._compression
        if named_compressed and any(
            magic.startswith(file.head) for magic in (b"\x1f\x8b", b"(\xb5/")
        ):
            raise FormatError(f"{file.name} is truncated: it is cut short at byte {file.size}")

    @property
    def compressed(self) -> bool:
        return self._compression is not None

    @property
    def plain(self) -> bool:
        return self._compression is None and self._encoding is None

    @property
    def gap(self) -> int:
        """Reading this much that isn't wanted costs less than another read."""
        return _GAPS_READ_THROUGH[self.file.remote and self._copy is None]

    def chunks(self, start: int) -> Iterator[bytes]:
        if self.plain:
            return self.file.chunks(start)
        chunks = self.file.chunks()
        if self._compression is not None:
            chunks = contents.decompressed(chunks, self._compression, self.file.name)
        if self._encoding is not None:
            chunks = contents.as_utf8(chunks, self._encoding, self.file.name)
        return contents.skipping(chunks, start)

    def head(self, size: int) -> bytes:
        """Fewer bytes only if there are no more."""
        return contents.first_bytes(self.chunks(0), size)

    def scanned(self, start: int) -> Iterator[bytes]:
        """As `chunks`. What would have to be decompressed or downloaded again is copied."""
        if self.plain and not (self.file.remote and self._spool.reserve(self.file.size)):
            yield from self.chunks(start)
            return
        copy = Copy(self._spool)
        yield from contents.skipping(copy.filled_from(self.chunks(0)), start)
        self._copy = copy

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        if self._copy is None and not self.plain:  # its index came from the cache
            with self._copying:
                if self._copy is None:
                    deque(self.scanned(0), maxlen=0)
        return (self._copy or self.file).read_many(ranges)
