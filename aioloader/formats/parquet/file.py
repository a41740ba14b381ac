"""A Parquet file's footer and row groups, read by range."""

import bisect
import contextlib
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from aioloader.errors import AioloaderError, FormatError
from aioloader.storage import contents
from aioloader.storage.files import File, FileObject, Range

MAGIC = b"PAR1"

_BUFFER_BYTES = 256 * 1024
_TAIL_BYTES = 8 * 1024
_GAP_READ_THROUGH = 2 * 1024
_GROUPS_JUDGED = 4
_DICTIONARY_BYTES = 1024 * 1024  # past this, writers give up on a dictionary
_WOULD_ABORT = re.compile("histogram|unencoded|crypt|only has", re.IGNORECASE)


class Leaves(NamedTuple):
    """The stored columns that make up some of the table's."""

    numbers: list[int]
    row_bytes: dict[tuple[str, ...], int]
    """By path."""
    repetitive: list[int]
    """Strings that stay a dictionary in memory, or they could take far more than `row_bytes`."""
    with_int96: list[int]
    """Those of the columns that hold INT96 times."""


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
            if compression := contents.compression_of(file.read(0, 16)):
                raise FormatError(f"{file.name} is {compression.name} data: unpack it first")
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
            total = self.metadata.num_rows  # some old writers leave it at 0
            if min(self.row_counts, default=0) < 0 or total not in (0, sum(self.row_counts)):
                raise ValueError(f"its row groups have {sum(self.row_counts)} of its {total} rows")

    def choose(self, columns: Collection[str]) -> "Leaves":
        """Sizes are judged from a few row groups. They help to decide the order of a shuffle."""
        import pyarrow as pa

        numbers = [leaf for leaf, path in enumerate(self._paths) if path[0] in columns]
        filled = [group for group, count in enumerate(self.row_counts) if count]
        judged = filled[:: -(-len(filled) // _GROUPS_JUDGED) or 1]
        sizes, repetitive = dict.fromkeys(numbers, 0), set(numbers)
        with self._translated("its footer"):
            for group in judged:
                for leaf, chunk in zip(numbers, self._chunks(group, numbers), strict=True):
                    size, count = chunk.total_uncompressed_size, chunk.num_values
                    sizes[leaf] += max(size, 8 * count)
                    if not chunk.has_dictionary_page or size > _DICTIONARY_BYTES + 4 * count:
                        repetitive.discard(leaf)
        rows = max(1, sum(self.row_counts[group] for group in judged))
        strings = {
            f.name for f in self.schema if f.type in (pa.string(), pa.binary(), pa.large_string())
        }
        timed = {
            self._paths[leaf][0]
            for leaf in numbers
            if self.metadata.schema.column(leaf).physical_type == "INT96"
        }
        return Leaves(
            numbers,
            {tuple(self._paths[leaf]): size // rows for leaf, size in sizes.items()},
            [leaf for leaf in sorted(repetitive) if self._paths[leaf][0] in strings],
            [leaf for leaf in numbers if self._paths[leaf][0] in timed],
        )

    def _chunks(self, group: int, leaves: list[int]) -> list[Any]:
        """Asking for the metadata of a damaged column aborts the process, where reading it raises.
        So each is first read from no file at all, which always fails, but shows why."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(b""), metadata=self.metadata, pre_buffer=False)
        for leaf in leaves:
            try:
                reader.read_row_group(group, [leaf], use_threads=False)
            except (pa.ArrowException, OSError) as error:
                if _WOULD_ABORT.search(str(error)):
                    raise
        return list(map(self.metadata.row_group(group).column, leaves))

    def read(self, group: int, leaves: "Leaves") -> Any:
        try:
            with self._translated(f"row group {group}"):
                return self._read(group, leaves)
        except FormatError as error:
            with self._translated(f"row group {group}"):
                start = self._ranges(group, leaves.numbers)[0][0]
            raise FormatError(f"{error} (from byte {start} on)") from None

    def _read(self, group: int, leaves: "Leaves") -> Any:
        import pyarrow.parquet as pq

        def read(numbers: list[int], int96_unit: str) -> Any:
            # On this thread alone: Arrow's own would hang or abort at exit over a Python file,
            # and a reader that threads share aborts.
            reader = pq.ParquetReader()
            reader.open(
                source,
                buffer_size=0 if self._file.remote else _BUFFER_BYTES,
                metadata=self.metadata,
                pre_buffer=False,
                read_dictionary=leaves.repetitive,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
            return reader.read_row_group(group, numbers, use_threads=False)

        with self._opened(group, leaves.numbers) as source:
            table = read(leaves.numbers, "ns")
            if leaves.with_int96:
                table = _without_wrapped_times(table, read(leaves.with_int96, "us"))
        if table.num_rows != self.row_counts[group]:
            raise ValueError(f"it has {table.num_rows} of its {self.row_counts[group]} rows")
        return table

    @contextlib.contextmanager
    def _opened(self, group: int, leaves: list[int]) -> Iterator[Any]:
        import pyarrow as pa

        file = self._file
        if file.remote:
            yield pa.PythonFile(_Fetched(file, self._ranges(group, leaves)), "r")
            return
        try:
            with pa.OSFile(file.location) as source:
                yield source
        finally:
            file.check_unchanged()

    def _ranges(self, group: int, leaves: list[int]) -> list[Range]:
        spans = []
        for chunk in self._chunks(group, leaves):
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
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise FormatError(f"{self._file.name}: {what} is damaged: {error}".strip()) from None


def _without_wrapped_times(table: Any, in_microseconds: Any) -> Any:
    """As nanoseconds, times outside 1677 to 2262 wrap round. A column with one gets the others."""
    import pyarrow as pa

    for name, times in zip(in_microseconds.column_names, in_microseconds.columns, strict=True):
        try:
            times.cast(table[name].type)
        except pa.ArrowInvalid:
            table = table.set_column(table.schema.get_field_index(name), name, times)
    return table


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
