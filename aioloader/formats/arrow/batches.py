"""The chosen columns of an Arrow file's record batches, as blocks."""

import io
import itertools
import struct
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.arrow import metadata, slices
from aioloader.formats.arrow.framing import Framing, read_ranges, translated
from aioloader.formats.arrow.metadata import Body, Header
from aioloader.storage.files import File, Range

# These decide the order of a shuffle by blocks.
_BLOCK_BYTES = 4 * 1024 * 1024
_LARGE_BYTES = 32 * 1024 * 1024
_SLICE_BYTES = 8 * 1024 * 1024

_UNPACKED_SIZE = struct.Struct("<q")


class Message(NamedTuple):
    start: int
    body: int
    stop: int
    compressed: bool
    is_batch: bool


class Block(NamedTuple):
    """Small record batches with the dictionaries that they need, or a slice of a large one."""

    messages: list[Message]
    rows: int
    nbytes: int
    first_row: int | None = None
    """Of a slice, within its batch."""


class Batches:
    """`limit` is the most bytes that a compressed block may unpack to."""

    def __init__(
        self, file: File, framing: Framing, schema: Any, names: Collection[str], limit: int
    ) -> None:
        self._file, self._framing, self._schema, self._limit = file, framing, schema, limit
        self._chosen = [place for place, name in enumerate(schema.names) if name in names] or [0]
        self._takes_all = len(self._chosen) == len(schema)
        self._counts = [_counts_of(kind) for kind in schema.types]
        self._can_slice = not Header(framing.schema_message).big_endian and all(
            slices.can_slice(schema.field(place).type) for place in self._chosen
        )

    def _buffers_by_column(self, body: Body) -> list[list[Range]]:
        variadic = iter(body.variadic_counts)
        counts = [own + sum(itertools.islice(variadic, views)) for _, own, views in self._counts]
        if sum(counts) != len(body.buffers) or min(counts) < 0:
            raise ValueError("a record batch has other buffers than its schema needs")
        edges = [0, *itertools.accumulate(counts)]
        return [body.buffers[edges[place] : edges[place + 1]] for place in self._chosen]

    def _needed(self, header: Header, body: Body) -> list[Range]:
        if self._takes_all or header.kind != metadata.BATCH:
            return body.buffers
        return [span for spans in self._buffers_by_column(body) for span in spans]

    def row_bytes(self) -> dict[str, int]:
        """Of each chosen column, as stored in the first record batch."""
        bodies = (h.body() for _, h in self._framing.headers() if h.kind == metadata.BATCH)
        if (body := next((body for body in bodies if body.rows), None)) is None:
            return {}
        return {
            self._schema.names[place]: sum(stop - low for low, stop in buffers) // body.rows
            for place, buffers in zip(self._chosen, self._buffers_by_column(body), strict=True)
        }

    def blocks(self) -> Iterator[Block]:
        """In order, reading only headers. Those before a fault are given first."""
        pending, in_force = Block([], 0, 0), dict[int, list[Message]]()
        dictionary_bytes, ratio = dict[int, int](), None
        try:
            with translated(self._file, "its list of record batches"):
                for start, header in self._framing.headers():
                    body, at = header.body(), start + header.size
                    self._refuse_endless(start, header, body)
                    is_batch = header.kind == metadata.BATCH
                    message = Message(start, at, at + header.body_size, body.compressed, is_batch)
                    if not is_batch:
                        key, adds = header.dictionary
                        if not adds:
                            in_force[key], dictionary_bytes[key] = [], 0
                        elif key not in in_force:
                            raise ValueError(f"the dictionary at byte {start} adds to none")
                        in_force[key].append(message)
                        dictionary_bytes[key] += message.stop - start
                        if pending.rows:
                            pending.messages.append(message)
                        continue
                    if not body.rows:
                        continue
                    needed = self._needed(header, body)
                    nbytes = sum(stop - low for low, stop in needed)
                    if body.compressed:
                        # The first batch stands for all, since each buffer costs a read.
                        ratio = ratio or self._unpacked_bytes(at, needed) / max(1, nbytes)
                        nbytes = int(nbytes * ratio)
                    if nbytes > _LARGE_BYTES and self._can_slice and not body.compressed:
                        yield from [pending] * bool(pending.rows)
                        pending = Block([], 0, 0)
                        yield from _sliced(message, body.rows, nbytes)
                        continue
                    if not pending.rows:
                        pending.messages.extend(some[0] for some in in_force.values())
                        pending.messages.extend(m for some in in_force.values() for m in some[1:])
                    pending.messages.append(message)
                    nbytes += pending.nbytes + header.size
                    pending = Block(pending.messages, pending.rows + body.rows, nbytes)
                    # Each block reads the dictionaries again, which must not outweigh its rows.
                    if nbytes >= max(_BLOCK_BYTES, sum(dictionary_bytes.values())):
                        yield pending
                        pending = Block([], 0, 0)
        except FormatError:
            yield from [pending] * bool(pending.rows)
            raise
        yield from [pending] * bool(pending.rows)

    def _refuse_endless(self, start: int, header: Header, body: Body) -> None:
        """Nulls and runs take no bytes in the file, however many there are."""
        if (most := max(body.lengths, default=body.rows)) > max(self._limit, 8 * header.body_size):
            raise self._too_large(start, most)

    def _too_large(self, start: int, size: int) -> FormatError:
        return FormatError(
            f"{self._file.name}: the record batch at byte {start} is damaged, or unpacks to "
            f"{size:,} bytes or more, which is past block_memory={self._limit:,}. Raise that, "
            "choose fewer columns, or write smaller batches"
        )

    def _unpacked_bytes(self, at: int, buffers: list[Range]) -> int:
        starts = [(at + low, at + low + 8) for low, stop in buffers if stop > low]
        sizes = (_UNPACKED_SIZE.unpack(data)[0] for data in read_ranges(self._file, starts))
        filled = (stop - low for low, stop in buffers if stop > low)
        return sum(map(max, sizes, filled))

    def read(self, block: Block) -> Any:
        """A table that is valid. Arrow trusts its offsets, and a wrong one would crash it."""
        start = next(message.start for message in block.messages if message.is_batch)
        with translated(self._file, f"a record batch from byte {start} on"):
            table = self._whole(block) if block.first_row is None else self._slice(block)
            table.validate(full=True)
            if table.num_rows != block.rows:
                raise ValueError(f"it has {table.num_rows} of its {block.rows} rows")
        return table

    def _whole(self, block: Block) -> Any:
        import pyarrow as pa

        messages = block.messages
        headers, bodies = self._fetch(messages)
        unpacked = 0
        for message, data, stored in zip(messages, headers, bodies, strict=True):
            if message.compressed:
                # Arrow allocates the size that a buffer states, and unpacks no more than that.
                header = Header(data)
                starts = [low for low, stop in self._needed(header, header.body()) if stop > low]
                unpacked += sum(max(0, _UNPACKED_SIZE.unpack_from(stored, n)[0]) for n in starts)
                if unpacked > self._limit:
                    raise self._too_large(message.start, unpacked)
        # On this thread alone: Arrow's own would hang or abort at exit over Python's buffers.
        options = pa.ipc.IpcReadOptions(
            use_threads=False, included_fields=None if self._takes_all else self._chosen
        )
        pieces = itertools.chain(*zip(headers, bodies, strict=True))
        source = _Pieces([memoryview(self._framing.schema_message), *pieces])
        return pa.ipc.open_stream(pa.PythonFile(source, "r"), options=options).read_all()

    def _fetch(self, messages: list[Message]) -> tuple[list[memoryview], list[memoryview]]:
        """Their headers and bodies. The columns that aren't chosen are left as zeros."""
        spans = [(message.start, message.body) for message in messages]
        if self._takes_all:
            pieces = read_ranges(self._file, spans + [(m.body, m.stop) for m in messages])
            return pieces[: len(spans)], pieces[len(spans) :]
        headers = read_ranges(self._file, spans)
        needed = [self._needed(header, header.body()) for header in map(Header, headers)]
        pairs = list(zip(messages, needed, strict=True))
        ranges = [(m.body + low, m.body + stop) for m, some in pairs for low, stop in some]
        fetched, bodies = iter(read_ranges(self._file, ranges)), []
        for message, some in pairs:
            # Pages that are never written take no memory.
            bodies.append(body := np.zeros(message.stop - message.body, np.uint8).data)
            for low, stop in some:
                body[low:stop] = next(fetched)
        return headers, bodies

    def _slice(self, block: Block) -> Any:
        import pyarrow as pa

        [message], first = block.messages, block.first_row or 0
        body = Header(self._file.read(message.start, message.body)).body()
        nodes = list(zip(body.lengths, body.null_counts, strict=True))
        edges = [0, *itertools.accumulate(count for count, _, _ in self._counts)]
        if edges[-1] != len(nodes):
            raise ValueError("it has other columns than its schema")
        columns = {}
        for place, buffers in zip(self._chosen, self._buffers_by_column(body), strict=True):
            own, field = iter(nodes[edges[place] : edges[place + 1]]), self._schema.field(place)
            slicer = slices.ColumnSlicer(self._file, message.body, own, iter(buffers))
            columns[field.name] = slicer.read(field.type, first, first + block.rows)
        return pa.table(columns)


def _sliced(message: Message, rows: int, nbytes: int) -> Iterator[Block]:
    step = max(1, rows * _SLICE_BYTES // nbytes)
    for first in range(0, rows, step):
        count = min(step, rows - first)
        yield Block([message], count, nbytes * count // rows, first)


def _counts_of(kind: Any) -> tuple[int, int, int]:
    """A column's arrays, buffers, and arrays of views, which have more buffers."""
    from pyarrow import types

    kind = slices.stored_as(kind)
    # In memory, these have a slot for a bitmap that they never use.
    unused = types.is_null(kind) or types.is_union(kind) or types.is_run_end_encoded(kind)
    own = 1, kind.num_buffers - unused, types.is_string_view(kind) or types.is_binary_view(kind)
    arrays, buffers, views = map(
        sum, zip(own, *map(_counts_of, slices.children(kind)), strict=True)
    )
    return arrays, buffers, views


class _Pieces(io.RawIOBase):
    """A stream that is never joined, and so never copied. Arrow's reads stay within one piece."""

    def __init__(self, pieces: Iterable[memoryview]) -> None:
        self._pieces = deque(filter(len, pieces))

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        if not self._pieces or not size:
            return b""
        if len(piece := self._pieces.popleft()) > size:
            self._pieces.appendleft(piece[size:])
        return piece[:size]
