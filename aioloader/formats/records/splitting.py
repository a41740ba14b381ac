"""Cutting a file's contents into records, in bounded memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from aioloader.errors import FormatError, StorageError
from aioloader.formats.records.records import Records, Spans, find_byte
from aioloader.formats.shared.part import Position

_AROUND_A_RECORD = 64 * 1024  # padding and the next header, which the limit doesn't count
_RECORDS_IN_A_STEP = 24  # each step costs a stream a thread hop
_LARGEST_STEP = 3 * 1024 * 1024


def split(
    chunks: Iterator[bytes], records: Records, position: Position, steps: Iterator[int]
) -> Iterator[tuple[Spans, list[int] | None]]:
    """`chunks` start at `position`, and `steps` says how many bytes to take each time. Every
    record before a fault is given before it is raised."""
    limit, data, wanted = records.limits.record_bytes, b"", next(steps)
    while True:
        data, final, failure = _extend(data, chunks, wanted)
        cut = records.split(data, position.number, final)
        starts, stops = np.asarray(cut.starts, np.int64), np.asarray(cut.stops, np.int64)
        used, problem = cut.used, cut.problem
        if (large := np.flatnonzero(stops - starts > limit)).size:
            used, problem = int(starts[large[0]]), records.limits.too_large()
            starts, stops = starts[: large[0]], stops[: large[0]]
            cut = cut._replace(further_lines=0)
        elif cut.needed > limit or (
            not (final or cut.ended) and len(data) - used > limit + _AROUND_A_RECORD
        ):
            problem = problem or records.unfinished(data[used : used + _AROUND_A_RECORD])

        lines = np.zeros(len(starts) + 1, np.int64)
        if records.newline is not None:
            ends = find_byte(data, records.newline) if cut.newlines is None else cut.newlines
            lines = position.line + ends.searchsorted(np.append(starts, used))
        if count := len(starts):
            numbers = np.arange(position.number, position.number + count)
            spans = Spans(data, starts, stops, numbers, position.offset + starts, lines[:-1])
            yield spans, cut.keys and cut.keys[:count]
        position = Position(position.number + count, position.offset + used, int(lines[-1]))
        if cut.ended and problem is None and failure is None:
            problem = records.fault_after_records(itertools.chain([data[used:]], chunks))
        if problem is not None:
            through = f" through line {position.line + cut.further_lines}" * bool(cut.further_lines)
            raise FormatError(f"{records.where(position)}{through}: {problem}")
        if failure is not None:
            raise failure
        if final or cut.ended:
            return
        # Doubling keeps the work on a long record linear in its length.
        data, enough = data[used:], min(_LARGEST_STEP, _RECORDS_IN_A_STEP * used // max(1, count))
        wanted = max(
            len(data) + max(next(steps), enough),
            cut.needed,
            min(2 * len(data), limit + 2 * _AROUND_A_RECORD),
        )


def _extend(
    data: bytes, chunks: Iterator[bytes], wanted: int
) -> tuple[bytes, bool, Exception | None]:
    pieces, size = [data], len(data)
    try:
        for chunk in chunks:
            pieces.append(chunk)
            if (size := size + len(chunk)) >= wanted:
                return b"".join(pieces), False, None
    except (FormatError, StorageError) as error:
        return b"".join(pieces), False, error
    return b"".join(pieces), True, None
