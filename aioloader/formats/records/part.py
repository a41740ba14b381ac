"""One file of records, by index or in sequence."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import AioloaderError, FormatError
from aioloader.formats.records.content import Content
from aioloader.formats.records.index import Index, SeenKeys, build_index
from aioloader.formats.records.index_cache import IndexCache
from aioloader.formats.records.records import Records, Spans
from aioloader.formats.records.splitting import split
from aioloader.formats.shared.part import BLOCK_BYTES, Part, Picked, Piece, Position
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Indices

_STREAM_STEP, _LOCAL_TABLE_STEP = 256 * 1024, 4 * 1024 * 1024
_RECORDS_FOR_FIELDS = 1000
_NAME_BYTES = 8192


class RecordPart(Part):
    def __init__(self, content: Content, records: Records, recipe: str | None) -> None:
        super().__init__(content.file)
        self.content, self.records, self._recipe = content, records, recipe
        self.columnar, self.typed = records.columnar, records.typed
        self.unseen: list[Any] = []
        """In a dataset's first part, the chosen fields that its first records all lack."""
        self._reader: _Reader | None = None

    def reading(self) -> object:
        return self.records.reading()

    def index(self) -> None:
        records, cache = self.records, IndexCache(self.file, self._recipe)
        if cached := cache.load():
            index, records.findings = cached
        else:
            index = build_index(self._scan(), records.newline is not None)
            cache.save(index, records.findings)
        self.edges, self.nbytes = index.edges, index.nbytes
        self._reader = _Reader(self.content, records, index)
        self.direct = None if self.file.remote else Picked(self._reader.rows)

    def _scan(self) -> Iterator[tuple[Spans, list[int] | None]]:
        start, steps = self.records.start, itertools.repeat(BLOCK_BYTES)
        for found in split(self.content.scanned(start.offset), self.records, start, steps):
            self.records.survey(found[0])
            yield found

    def block(self, number: int) -> Rows:
        assert self._reader is not None
        return self._reader.rows(np.arange(*self.edges[number : number + 2]))

    def in_sequence(
        self, start: Position | None = None
    ) -> Iterator[tuple[Spans, list[int] | None]]:
        start = start or self.records.start
        # Whole columns cost much for each piece and little for each row.
        later = BLOCK_BYTES if self.file.remote else _LOCAL_TABLE_STEP
        later = later if self.columnar else _STREAM_STEP
        steps = itertools.chain([_STREAM_STEP] * 2, itertools.repeat(later))
        return split(self.content.chunks(start.offset), self.records, start, steps)

    def survey_start(self, end: int) -> bool:
        """Survey the first record and those before the offset `end`, so that it doesn't matter
        how the file arrives. Gives whether there is any."""
        found = False
        with contextlib.suppress(FormatError):  # reading will raise it in its place
            for spans, _ in self.in_sequence():
                count = max(int(spans.offsets.searchsorted(end)), not found)
                if count:
                    self.records.survey(spans.first(count))
                found = True
                if count < len(spans.offsets):
                    break
        return found

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        seen = SeenKeys()
        for whole, keys in self.in_sequence(start):
            stray = seen.first_repeat(keys) if keys else None
            if len((spans := whole if stray is None else whole.first(stray)).starts):
                numbers = range(int(spans.numbers[0]), int(spans.numbers[-1]) + 1)
                rows = self.records.rows(spans)
                yield Piece(rows, numbers, spans.offsets, spans.lines)
            if stray is not None:
                key = self.records.key_of(whole.records()[stray])
                where = self.records.where(whole.position(stray))
                raise FormatError(
                    f'{where}: the members of "{key}" are apart, '
                    "so a stream can't group them. Use al.load, or pack the tar in sorted order"
                )

    def fields(self) -> list[Any]:
        """Without a schema, those of the first records."""
        if self.records.choice is not None:
            return self.records.choice.fields
        rows = np.arange(min(_RECORDS_FOR_FIELDS, *self.edges[1:2], self.edges[-1]))
        samples = self.block(0).samples(rows) if len(rows) else []
        return list({name: None for found in samples if type(found) is dict for name in found})

    def where(self, row: int) -> str:
        assert self._reader is not None
        index, key = self._reader.index, None
        offset = int(index.offsets(np.array([row]))[0])
        if self.records.has_keys and self.content.plain and not self.file.remote:
            with contextlib.suppress(AioloaderError):
                key = self.records.key_of(self.file.read(offset, offset + _NAME_BYTES))
        line = int(index.lines_of(np.array([row]))[0])
        return self.where_streamed(Position(row, offset, line), key)

    def where_streamed(self, position: Position, key: str | None) -> str:
        return self.records.where(position) + (f', key "{key}"' if key else "")


class _Reader:
    def __init__(self, content: Content, records: Records, index: Index) -> None:
        self._content, self._records, self.index = content, records, index

    def rows(self, rows: Indices, allocate: Allocate = np.empty) -> Rows:
        index = self.index
        offsets, lengths = index.offsets(rows), index.lengths[rows].astype(np.int64)
        data, starts = self._read(offsets, lengths)
        spans = Spans(data, starts, starts + lengths, rows, offsets, index.lines_of(rows))
        return self._records.rows(self._with_strays(spans) if len(index.strays) else spans)

    def _read(self, offsets: Indices, lengths: Indices) -> tuple[bytes, Indices]:
        """Neighbours share a read. Gives the bytes, and where each record starts in them."""
        order = offsets.argsort(kind="stable")
        starts, stops = offsets[order], (offsets + lengths)[order]
        leads = np.append(True, starts[1:] - stops[:-1] > self._content.gap)
        firsts, ends = starts[leads], stops[np.append(leads[1:], True)]
        pieces = self._content.read_many(list(zip(firsts.tolist(), ends.tolist(), strict=True)))
        shifts = np.cumsum(ends - firsts) - ends
        placed = np.empty_like(starts)
        placed[order] = starts + shifts[np.cumsum(leads) - 1]
        return b"".join(pieces), placed

    def _with_strays(self, spans: Spans) -> Spans:
        strays = self.index.strays
        lows, highs = strays[:, 0].searchsorted([spans.numbers, spans.numbers + 1])
        wanted = strays[np.concatenate([np.arange(*run) for run in zip(lows, highs, strict=True)])]
        if not len(wanted):
            return spans
        data, starts = self._read(wanted[:, 1], wanted[:, 2])
        further = (data[at : at + size] for at, size in zip(starts, wanted[:, 2], strict=True))
        records = [
            b"".join([first, *(next(further) for _ in range(count))])
            for first, count in zip(spans.records(), highs - lows, strict=True)
        ]
        edges = np.cumsum([0, *map(len, records)])
        return spans._replace(data=b"".join(records), starts=edges[:-1], stops=edges[1:])
