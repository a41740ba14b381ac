"""Documents of tokens into rows of one length."""

import bisect
import contextlib
from typing import NamedTuple

from aioloader.display.outline import Outline
from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Item, Mark, Reach, Tally
from aioloader.streams.documents import Document, Packer, cut, length_of
from aioloader.streams.flow import Flow, pull
from aioloader.streams.maps import finished
from aioloader.streams.node import Node, Pass
from aioloader.streams.windows import Windowed, with_failures


class Packed(Node):
    """The mark is where the next row begins, as the mark before its first document and a count of
    that one's tokens. Its third part counts the failures that were passed on from there."""

    reads_ahead_of_mark = True

    def __init__(self, upstream: Node, packer: Packer, options: str) -> None:
        super().__init__(finished(upstream))
        self._packer, self._options = packer, options

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.pack({self._options})"

    def outline(self) -> Outline:
        return super().outline()._replace(fields=None)

    def _mark_at(self, reach: Reach) -> Mark:
        return self.inputs[0].mark_at(reach), 0, 0

    def open(self, trip: Pass, mark: Mark) -> Flow:
        (before, used, reported), packer = mark or (None, 0, 0), self._packer
        row_start, failures, filled = (before, used), 0, 0
        pieces: list[Document] = []
        tallies: list[Tally] = []
        with contextlib.closing(self.inputs[0].open(trip.unlimited(), before)) as flow:
            while item := (yield from pull(flow)):
                after, latest = item.mark, item
                if (document := packer.document(item)) is None:
                    before, failures = after, failures + 1
                    if failures > reported:
                        item.mark = (*row_start, failures)
                        yield item
                    continue
                tallies += () if used else item.tallies
                while used < length_of(document):
                    pieces.append(piece := cut(document, used, used + packer.length - filled))
                    used, filled = used + length_of(piece), filled + length_of(piece)
                    if filled == packer.length:
                        row_start = (before, used) if used < length_of(document) else (after, 0)
                        row = packer.row(pieces, item, tallies)
                        row.mark, row.reach = (*row_start, 0), item.reach
                        yield row
                        pieces, tallies, filled, failures, reported = [], [], 0, 0, 0
                before, used = after, 0
        if pieces:
            row = packer.row(pieces, latest, tallies)
            row.mark, row.reach = (before, 0, 0), self.reach_at_end(latest.reach)
            yield row


class _Piece(NamedTuple):
    number: int
    document: Document
    item: Item
    is_first: bool


class PackedWhole(Windowed):
    """Best fit, longest first. The rows leave in a random order, or the longest would lead."""

    def __init__(
        self, upstream: Node, packer: Packer, options: str, window: int, too_long: str
    ) -> None:
        super().__init__(finished(upstream), window)
        self._packer, self._options, self._too_long = packer, options, too_long

    def describe(self) -> str:
        return (
            f"{self.inputs[0].describe()}.pack({self._options}, whole_documents=True, "
            f"window={self.window}, too_long={self._too_long})"
        )

    def outline(self) -> Outline:
        return super().outline()._replace(fields=None)

    def arranged(self, items: list[Item], trip: Pass, number: int) -> list[Item]:
        packer, pieces = self._packer, list[_Piece]()
        for item in items:
            for part, document in enumerate(self._fitting(item, packer)):
                pieces.append(_Piece(len(pieces), document, item, not part))
        rows = [
            packer.row(
                [piece.document for piece in row],
                row[0].item,
                [tally for piece in row if piece.is_first for tally in piece.item.tallies],
            )
            for row in map(sorted, _best_fit(pieces, packer.length))
        ]
        order = hashed(len(rows), "rows", *trip.own_seeds, self.depth, number).argsort(
            kind="stable"
        )
        failed = [item for item in items if item.error is not None]
        return with_failures([rows[place] for place in order.tolist()], failed)

    def _fitting(self, item: Item, packer: Packer) -> list[Document]:
        if (document := packer.document(item)) is None:
            return []
        size, length = length_of(document), packer.length
        if size > length and self._too_long == "error":
            reason = (
                f'it has {size} tokens, and a row holds {length}. Pass too_long="split" or '
                '"truncate" to keep it'
            )
            item.fail(ValueError(reason), "transform")
            return []
        kept = min(size, length) if self._too_long == "truncate" else size
        return [cut(document, start, start + length) for start in range(0, kept, length)]


def _best_fit(pieces: list[_Piece], length: int) -> list[list[_Piece]]:
    rows: list[list[_Piece]] = []
    gaps: list[tuple[int, int]] = []  # the room in each row, and its number, in order
    for piece in sorted(pieces, key=lambda piece: -length_of(piece.document)):
        size = length_of(piece.document)
        if (place := bisect.bisect_left(gaps, (size, 0))) < len(gaps):
            room, number = gaps.pop(place)
        else:
            room, number = length, len(rows)
            rows.append([])
        rows[number].append(piece)
        bisect.insort(gaps, (room - size, number))
    return rows
