"""A stream's source that is files. It reads each once, with no scan first, and seeks to resume."""

import itertools
from collections.abc import Iterator

import numpy as np

from aioloader.display.outline import Outline
from aioloader.formats.conversion.part import ConvertedPart
from aioloader.formats.conversion.plan import Plan
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset
from aioloader.formats.shared.file_shares import FileMark, share_of
from aioloader.formats.shared.part import Part, Piece, Position
from aioloader.formats.shared.piece_items import HopSizes, PieceItems
from aioloader.runtime import loops
from aioloader.sampling.permutation import Permutation
from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Mark
from aioloader.streams.dataset_source import streamed_outline
from aioloader.streams.flow import Buffer, Flow, filled_by
from aioloader.streams.hops import Hop, write_hops
from aioloader.streams.node import Node, Pass
from aioloader.streams.past import ALL


class FileSource(Node):
    has_buffer = takes_stretches = True

    def __init__(self, dataset: FormatDataset, shuffle: bool) -> None:
        super().__init__()
        self._dataset, self._shuffle = dataset, shuffle
        self._found: tuple[list[str], Part] | None = None
        self._plan: Plan | None = None
        if dataset._conversions is not None:
            dataset._conversions.require_no_scan()

    def __reduce__(self) -> tuple[object, ...]:
        return FileSource, (self._dataset, self._shuffle)

    def describe(self) -> str:
        return f"{self._dataset._format} files(shuffle={self._shuffle})"

    def outline(self) -> Outline:
        return streamed_outline(self._dataset, self._shuffle)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        async def write(buffer: Buffer) -> None:
            await write_hops(self._hops(trip, mark and FileMark(*mark)), buffer, trip.resources)

        yield from filled_by(trip.resources, loops.background.loop, write)

    def _hops(self, trip: Pass, mark: FileMark | None) -> Iterator[Hop]:
        dataset = self._dataset
        if opened_now := self._found is None:
            found = dataset._locate_files()
            first = dataset._open_for_stream(map(dataset._open_file, found), None)
            self._plan = dataset._planned([dataset._with_partitions(first)], streamed=True)
            self._found = found, first
        assert self._found is not None
        found, first = self._found
        digest = int(hashed(1, *map(ascii, map(sources.name_of, found)))[0]) >> 16
        marks = itertools.chain([mark], *trip.past.deals)
        if any(isinstance(one, tuple) and one[0] != digest for one in marks):
            raise ValueError(f"the state was saved for other files than these {len(found)}")
        order = np.arange(len(found))
        if self._shuffle:
            order = Permutation(len(found), "files", *trip.seeds)(order)
        files, share, start = share_of(order.tolist(), trip)
        start = mark or start
        seen = start.seen + 1 if start else 0
        had, sizes = share.count_before(seen), HopSizes()
        stop = min(share.stop, ALL if trip.limit is None else share.place_of(had + trip.limit))
        for slot in range(start.slot if start else 0, len(files)):
            if share.place_of(share.count_before(seen)) >= stop:
                return
            number, after = files[slot]
            after = start if start and start.slot == slot else after
            part = first
            if number or not opened_now:
                part = dataset._open_for_stream(iter([dataset._open_file(found[number])]), first)
            part = dataset._with_partitions(part)
            part = part if self._plan is None else ConvertedPart(part, self._plan)
            for piece in _pieces_after(part, after):
                count = len(piece.numbers) - piece.skip
                counts = share.between(seen, min(stop, seen + count))
                rows = PieceItems(part, piece, (digest, slot, part.file.size), seen - piece.skip)
                yield from rows.hops(
                    counts - rows.first_count, sizes, trip.stretches and part.columnar
                )
                if (seen := seen + count) >= stop:
                    return


def _pieces_after(part: Part, mark: FileMark | None) -> Iterator[Piece]:
    if mark is None:
        yield from part.pieces(None)
        return
    if mark.size != part.file.size:
        raise ValueError(f"{part.file.name} has changed since the state was saved")
    pieces = part.pieces(Position(mark.number, mark.offset, mark.line))
    for piece in itertools.islice(pieces, 1):
        yield piece._replace(skip=piece.skip + 1)
    yield from pieces
