"""Finding the messages of an Arrow file by range, without reading their bodies."""

import bisect
import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence

from aioloader.errors import AioloaderError, FormatError
from aioloader.formats.arrow import metadata
from aioloader.formats.arrow.metadata import Header
from aioloader.storage import contents, local
from aioloader.storage.files import File, Range

MAGIC = b"ARROW1"
HEAD_BYTES = 8 * 1024

_GAP_READ_THROUGH = 4 * 1024
_HEADERS_AT_ONCE = 256
_WINDOW_BYTES = 1024 * 1024
# Where messages are smaller than this, a read for each header costs more than their bodies do.
_SMALL_MESSAGE = {"local": 8 * 1024, "remote": 128 * 1024}


@contextlib.contextmanager
def translated(file: File, what: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except AioloaderError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, struct.error) as error:
        raise FormatError(f"{file.name}: {what} is damaged: {error}".strip()) from None


def read_ranges(file: File, ranges: Sequence[Range]) -> list[memoryview]:
    """Those that are close together come in one read."""
    merged: list[Range] = []
    for start, stop in sorted(ranges):
        if not 0 <= start <= stop <= file.size:
            raise ValueError(f"it refers to bytes {start} to {stop}, outside the file")
        if merged and start - merged[-1][1] <= _GAP_READ_THROUGH:
            start, stop = merged[-1][0], max(stop, merged.pop()[1])
        merged.append((start, stop))
    pieces, starts = _read_many(file, merged), [start for start, _ in merged]
    places = (bisect.bisect_right(starts, start) - 1 for start, _ in ranges)
    return [
        pieces[place][start - starts[place] : stop - starts[place]]
        for place, (start, stop) in zip(places, ranges, strict=True)
    ]


def _read_many(file: File, ranges: list[Range]) -> list[memoryview]:
    """Arrow's allocator reuses large buffers, where Python's would map fresh pages for each."""
    import pyarrow as pa

    if file.remote or all(stop - start < _WINDOW_BYTES for start, stop in ranges):
        return [memoryview(data) for data in file.read_many(ranges)]
    pieces = []
    try:
        with local.translated("read", file.location), pa.OSFile(file.location) as source:
            for start, stop in ranges:
                source.seek(start)
                pieces.append(memoryview(source.read_buffer(stop - start)).cast("B"))
    finally:
        file.check_unchanged()
    return pieces


class Framing:
    """Making one reads only the schema: from the footer, or from the start of a stream."""

    def __init__(self, file: File, end_marker: bool) -> None:
        self._file, self._end_marker = file, end_marker
        self._listed: list[Range] | None = None
        start = file.read(0, 16)
        if start.startswith(b"FEA1"):
            raise FormatError(
                f"{file.name} is Feather version 1, which isn't read. Write it again with "
                "pyarrow.feather.write_feather"
            )
        if compression := contents.compression_of(start):
            raise FormatError(f"{file.name} is {compression.name} data: unpack it first")
        if len(start) < 16:
            raise self._cut_short("before its schema")
        self.schema_message = self._from_footer() if start.startswith(MAGIC) else self._from_start()

    def _cut_short(self, where: str) -> FormatError:
        file = self._file
        return FormatError(
            f"{file.name} is truncated or damaged: it is cut short at byte {file.size}, {where}"
        )

    def _from_footer(self) -> bytes:
        file = self._file
        tail = file.read(max(0, file.size - HEAD_BYTES), file.size)
        length = int.from_bytes(tail[-10:-6], "little") + 10
        if not tail.endswith(MAGIC) or length + 8 > file.size:
            raise self._cut_short("with no footer")
        footer = file.read(file.size - length, file.size - len(tail)) + tail[-length:]
        with translated(file, f"its footer, at byte {file.size - length},"):
            schema, self._listed = metadata.read_footer(footer[:-10])
            pairs = itertools.pairwise(sorted(self._listed))
            if any(stop > start for (_, stop), (start, _) in pairs):
                raise ValueError("it lists record batches that overlap")
        return schema

    def _from_start(self) -> bytes:
        file = self._file
        prefix, length = metadata.prefix_of(file.read(0, 8))
        if prefix == 4 and (length % 4 or not 0 < length < file.size):
            raise FormatError(f"{file.name} is not Arrow: byte 0 starts no file and no stream")
        if prefix + length > file.size:
            raise self._cut_short("within its schema")
        return file.read(0, prefix + length)

    def headers(self) -> Iterator[tuple[int, Header]]:
        """With where each starts, in the order in which they apply."""
        found = self._walk() if self._listed is None else self._look_up(self._listed)
        for start, header in found:
            if start + header.size + header.body_size > self._file.size:
                raise self._cut_short(f"within the record batch at byte {start}")
            yield start, header

    def _look_up(self, listed: list[Range]) -> Iterator[tuple[int, Header]]:
        for first in range(0, len(listed), _HEADERS_AT_ONCE):
            some = listed[first : first + _HEADERS_AT_ONCE]
            for (start, _), data in zip(some, read_ranges(self._file, some), strict=True):
                if (header := Header(data)).size != len(data):
                    raise ValueError(f"the message at byte {start} is not what the footer lists")
                yield start, header

    def _walk(self) -> Iterator[tuple[int, Header]]:
        file, at = self._file, len(self.schema_message)
        window, window_start, ahead = memoryview(file.head), 0, HEAD_BYTES

        def read(size: int) -> memoryview:
            nonlocal window, window_start
            if at + size > file.size:
                raise self._cut_short(f"within the message at byte {at}")
            if at + size > window_start + len(window):
                window, window_start = memoryview(file.read(at, at + max(size, ahead))), at
            return window[at - window_start :][:size]

        while at < file.size:
            prefix, length = metadata.prefix_of(read(8 if read(4) == metadata.CONTINUATION else 4))
            if not length:
                if at + prefix < file.size:
                    raise ValueError(f"more follows the stream's end, from byte {at + prefix} on")
                return
            yield at, (header := Header(read(prefix + length)))
            at += (size := header.size + header.body_size)
            small = size < _SMALL_MESSAGE["remote" if file.remote else "local"]
            ahead = _WINDOW_BYTES if small else header.size + 64
        if self._end_marker:
            raise self._cut_short(
                "with no end marker. If it is whole, and its writer was never closed, pass "
                "end_marker=False"
            )
