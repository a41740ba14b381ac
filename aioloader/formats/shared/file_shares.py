"""Which files, and which of their records, a rank reads in one pass of a file stream."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aioloader.sampling.stream_state import DONE
from aioloader.stages.item import Mark, Reach
from aioloader.streams.node import Pass
from aioloader.streams.past import Share


class FileMark(NamedTuple):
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


class Unread(NamedTuple):
    """A file, or what follows a sample of it."""

    file: int
    after: FileMark | None = None


class FileShare(NamedTuple):
    files: list[Unread]
    records: Share
    """By their count over all of `files`."""
    start: FileMark | None
    """Earlier ranks, which shared these files, have had all up to here."""


def share_of(order: Sequence[int], trip: Pass) -> FileShare:
    """Ranks take whole files. If they outnumber those, each takes a stride of all the records, and
    once that has begun it goes on for the rest of the pass, whatever ranks come later."""
    files, by_records = list(map(Unread, order)), list[Sequence[Reach]]()
    for deal in trip.past.deals:
        if by_records or (len(order) < len(deal) and any(deal)):
            by_records.append(deal)
        elif any(deal):
            files = _left_of(files, deal, len(order), trip)
    past = trip.past._replace(deals=by_records)
    if by_records or len(order) < trip.world_size:
        records = Share(trip.rank, trip.world_size, past, _seen_by)
        starts = [min(_marks(deal), default=None) for deal in by_records if None not in deal]
        return FileShare(files, records, max(filter(None, starts), default=None))
    first = _first_slot(trip.rank, trip.world_size, len(order), trip)
    return FileShare(files[first :: trip.world_size], Share(0, 1, past, _seen_by), None)


def _seen_by(mark: Mark) -> int:
    return FileMark(*mark).seen + 1


def _marks(deal: Sequence[Reach]) -> list[FileMark]:
    return [FileMark(*reach) for reach in deal if reach not in (None, DONE)]


def _left_of(files: list[Unread], deal: Sequence[Reach], count: int, trip: Pass) -> list[Unread]:
    left: list[Unread | None] = list(files)
    for rank, reach in enumerate(deal):
        places = range(_first_slot(rank, len(deal), count, trip), len(files), len(deal))
        mark = None if reach in (None, DONE) else FileMark(*reach)
        for place in places if reach == DONE else places[: mark.slot if mark else 0]:
            left[place] = None
        if mark is not None:
            left[places[mark.slot]] = files[places[mark.slot]]._replace(after=mark)
    return [unread for unread in left if unread is not None]


def _first_slot(rank: int, world_size: int, files: int, trip: Pass) -> int:
    """The deal goes on from pass to pass, and moves on by one rank whenever it would repeat.

    So in `world_size` passes a rank has had every slot, and none that got the short files in one
    pass can run ahead and read them more often.
    """
    if trip.from_version_1:
        return rank
    passes, period = trip.epoch, world_size // math.gcd(files, world_size)
    return (rank - passes * files + passes // period) % world_size
