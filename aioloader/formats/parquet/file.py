"""A Parquet file's footer and row groups, read by range."""

import bisect
import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from aioloader.errors import AioloaderError, FormatError
from aioloader.storage.files import File, FileObject, Range

MAGIC = b"PAR1"

_BUFFER_BYTES = 256 * 1024
_TAIL_BYTES = 8 * 1024
_GAP_READ_THROUGH = 2 * 1024


class ParquetFile:
    def __init__(self, file: File) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._file = file
        tail = file.read(max(0, file.size - _TAIL_BYTES), file.size)
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail[-4:] != MAGIC or length + 4 > file.size:
            if MAGIC.startswith(file.read(0, 4)):
                raise FormatError(
                    f"{file.name} is truncated or damaged: it is cut short at byte {file.size}, "
                    "with no footer"
                )
            raise FormatError(
                f"{file.name} is encrypted or is not Parquet: byte 0 is not {MAGIC!r}"
            )
        footer = file.read(file.size - length, file.size - len(tail)) + tail[-length:]
        with self._translated(f"its footer, at byte {file.size - length},"):
            reader = pq.ParquetFile(pa.BufferReader(MAGIC + footer))
            self.metadata, self.schema = reader.metadata, reader.schema_arrow
            self._paths = reader.reader.column_paths
            self.row_counts = [
                self.metadata.row_group(group).num_rows
                for group in range(self.metadata.num_row_groups)
            ]
            if min(self.row_counts, default=0) < 0:
                raise ValueError("a row group has fewer than no rows")

    def leaves(self, columns: Collection[str]) -> list[int]:
        wanted = set(columns)
        return [leaf for leaf, path in enumerate(self._paths) if path[0] in wanted]

    def stored_bytes(self, leaves: Collection[int]) -> dict[tuple[str, ...], int]:
        """By each leaf's path, uncompressed. A dictionary makes a column larger than it says."""
        sizes = dict.fromkeys((tuple(self._paths[leaf]) for leaf in leaves), 0)
        with self._translated("its footer"):
            for group in map(self.metadata.row_group, range(len(self.row_counts))):
                for leaf in leaves:
                    chunk = group.column(leaf)
                    size = max(chunk.total_uncompressed_size, 8 * chunk.num_values)
                    sizes[tuple(self._paths[leaf])] += size
        return sizes

    def read(self, group: int, leaves: list[int]) -> Any:
        import pyarrow.parquet as pq

        with self._translated(f"row group {group}"):
            ranges = self._ranges(group, leaves)
        with (
            self._translated(f"row group {group}, from byte {ranges[0][0]},"),
            self._opened(ranges) as source,
        ):
            # On this thread alone: Arrow's own would hang or abort at exit over a Python file,
            # and a reader that threads share aborts.
            reader = pq.ParquetReader()
            reader.open(
                source,
                buffer_size=0 if self._file.remote else _BUFFER_BYTES,
                metadata=self.metadata,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            table = reader.read_row_group(group, leaves, use_threads=False)
            if table.num_rows != self.row_counts[group]:
                raise ValueError(f"it has {table.num_rows} of its {self.row_counts[group]} rows")
            return table

    @contextlib.contextmanager
    def _opened(self, ranges: list[Range]) -> Iterator[Any]:
        import pyarrow as pa

        file = self._file
        if file.remote:
            yield pa.PythonFile(_Fetched(file, ranges), "r")
            return
        try:
            with pa.OSFile(file.location) as source:
                yield source
        finally:
            file.check_unchanged()

    def _ranges(self, group: int, leaves: list[int]) -> list[Range]:
        spans = []
        for chunk in map(self.metadata.row_group(group).column, leaves):
            offsets = chunk.data_page_offset, chunk.dictionary_page_offset
            start = min((offset for offset in offsets if offset), default=0)
            spans.append((start, start + chunk.total_compressed_size))
        ranges: list[Range] = []
        for start, stop in sorted(spans):
            if not 0 <= start <= stop <= self._file.size:
                raise ValueError(f"a column lies at bytes {start} to {stop}, outside the file")
            if ranges and start - ranges[-1][1] <= _GAP_READ_THROUGH:
                start, stop = ranges[-1][0], max(stop, ranges.pop()[1])
            ranges.append((start, stop))
        return ranges

    @contextlib.contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except AioloaderError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise FormatError(f"{self._file.name}: {what} is damaged: {error}".strip()) from None


class _Fetched(FileObject):
    """The file, with these ranges fetched beforehand, all at once."""

    def __init__(self, file: File, ranges: list[Range]) -> None:
        super().__init__(file)
        self._starts = [start for start, _ in ranges]
        self._pieces = file.read_many(ranges)

    def read(self, size: int = -1) -> Any:
        start, place = self._position, bisect.bisect_right(self._starts, self._position) - 1
        data: Any = b""
        if place >= 0:
            data = memoryview(self._pieces[place])[start - self._starts[place] :][:size]
        if len(data) < size:  # for some old writers, Arrow reads a little past a column's end
            data = bytes(data) + self._file.read(start + len(data), start + size)
        self._position += len(data)
        return data
