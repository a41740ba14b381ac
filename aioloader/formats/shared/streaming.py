"""A stream's source that is files. It reads each once, with no scan first, and seeks to resume."""

import asyncio
import functools
import itertools
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from aioloader.display.outline import Outline
from aioloader.errors import StorageError
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset
from aioloader.formats.shared.part import Part, Piece, Position
from aioloader.runtime import blocking, loops
from aioloader.sampling.permutation import Permutation
from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Item, Mark
from aioloader.streams.dataset_source import streamed_outline
from aioloader.streams.flow import Buffer, Flow, buffered_bytes, filled_by
from aioloader.streams.node import Node, Pass

_MOST_IN_A_HOP = 256
_BYTES_IN_A_HOP = 4 * 1024 * 1024


class _Mark(NamedTuple):
    """Of the last sample that was given. Nothing in it depends on how the file was cut up."""

    files: int
    """A hash of their names."""
    slot: int
    """Among this rank's files."""
    size: int
    seen: int
    """How many samples of those files came before."""
    number: int
    offset: int
    line: int


class FileSource(Node):
    has_buffer = True

    def __init__(self, dataset: FormatDataset, shuffle: bool) -> None:
        super().__init__()
        self._dataset, self._shuffle = dataset, shuffle
        self._found: tuple[list[str], Part] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return FileSource, (self._dataset, self._shuffle)

    def describe(self) -> str:
        return f"{self._dataset._format} files(shuffle={self._shuffle})"

    def outline(self) -> Outline:
        return streamed_outline(self._dataset, self._shuffle)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        async def write(buffer: Buffer) -> None:
            hops, left = self._hops(trip, mark and _Mark(*mark)), trip.limit
            while left != 0:
                started = perf_counter()
                items = (await _next_hop(hops, trip))[:left]
                trip.resources.meters.stages["fetch"].add(0, perf_counter() - started)
                if not items:
                    break
                left = left and left - len(items)
                for item in items:
                    if not buffer.has_room():
                        buffer.reader.notify()
                        await buffer.writer.until(buffer.wants_more)
                    buffer.put(item)
                buffer.reader.notify()
            buffer.end()

        yield from filled_by(trip.resources, loops.background.loop, write)

    def _hops(self, trip: Pass, mark: _Mark | None) -> Iterator[list[Item]]:
        dataset = self._dataset
        if opened_now := self._found is None:
            found = dataset._locate_files()
            self._found = found, dataset._open_for_stream(map(dataset._open_file, found), None)
        assert self._found is not None
        found, first = self._found
        digest = int(hashed(1, *map(ascii, map(sources.name_of, found)))[0]) >> 16
        if mark and mark.files != digest:
            raise ValueError(f"the state was saved for other files than these {len(found)}")
        order = np.arange(len(found))
        if self._shuffle:
            order = Permutation(len(found), "files", *trip.seeds)(order)
        by_file = len(found) >= trip.world_size
        mine = (order[trip.rank :: trip.world_size] if by_file else order).tolist()
        seen = mark.seen if mark else 0
        for slot in range(mark.slot if mark else 0, len(mine)):
            if mine[slot] == 0 and opened_now:
                part = first
            else:
                part = dataset._open_for_stream(
                    iter([dataset._open_file(found[mine[slot]])]), first
                )
            resumed = mark if mark and mark.slot == slot else None
            if resumed and resumed.size != part.file.size:
                raise ValueError(f"{part.file.name} has changed since the state was saved")
            for piece in dataset._with_partitions(part).pieces(resumed and Position(*resumed[-3:])):
                rows = np.arange(piece.skip, len(piece.numbers))
                counts = seen + rows - piece.skip
                seen += len(rows)
                wanted = counts > (mark.seen if mark else -1)
                if not by_file:
                    wanted &= counts % trip.world_size == trip.rank
                start = digest, slot, part.file.size
                yield from _items(part, piece, start, rows[wanted], counts[wanted].tolist())


async def _next_hop(hops: Iterator[list[Item]], trip: Pass) -> list[Item]:
    seconds = trip.resources.settings.timeout
    try:
        async with asyncio.timeout(seconds):
            return await blocking.run(lambda: next(hops, []), pool=trip.resources.readers)
    except TimeoutError:
        raise StorageError(f"the files gave no sample within timeout={seconds:g} s") from None


def _key(part: Part, positions: dict[int, tuple[Position, str | None]], number: int) -> str:
    """Names a sample in an error, by what was noted of it without keeping its bytes."""
    return part.where_streamed(*positions[number])


def _items(
    part: Part, piece: Piece, start: tuple[int, ...], rows: Any, counts: list[int]
) -> Iterator[list[Item]]:
    row_bytes = piece.rows.nbytes // len(piece.numbers) + 1
    most = min(_MOST_IN_A_HOP, _BYTES_IN_A_HOP // row_bytes + 1)
    counted, taken, size = iter(counts), 0, 8  # a few at first, in case they grow when parsed
    while (some := rows[taken : taken + min(size, most)]).size:
        positions: dict[int, tuple[Position, str | None]] = {}
        items, key_of = [], functools.partial(_key, part, positions)
        samples = piece.rows.samples(some)
        for row, sample, seen in zip(
            some.tolist(), samples, itertools.islice(counted, len(some)), strict=True
        ):
            position = piece.position(row)
            item = Item(seen, position.number, key_of=key_of, mark=(*start, seen, *position))
            item.fill(sample)
            item.measure()
            positions[position.number] = position, None if item.error else sample.get("__key__")
            items.append(item)
        taken += len(some)
        size = _BYTES_IN_A_HOP * len(some) // sum(buffered_bytes(item) for item in items) + 1
        yield items
