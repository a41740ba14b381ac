"""Documents of tokens into rows of one length."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from aioloader.display.outline import Outline
from aioloader.sample import Array
from aioloader.stages.item import Item, Mark, Tally
from aioloader.streams.flow import Flow, pull
from aioloader.streams.maps import finished
from aioloader.streams.node import Node, Pass
from aioloader.transforms.tokens import as_tokens


def tokens_of(item: Item) -> Array | None:
    """A sample's tokens. If it has none to read, it fails."""
    if item.error is not None:
        return None
    try:
        return _as_tokens(item.value)
    except (TypeError, ValueError) as error:
        item.fail(error, "transform")
        return None


def _as_tokens(sample: Any) -> Array:
    if isinstance(sample, Mapping):
        if "input_ids" not in sample:
            raise ValueError(f'tokens go in "input_ids", and the fields are {list(sample)}')
        sample = sample["input_ids"]
    return as_tokens(sample)


class Packed(Node):
    """The mark is where the next row begins, as the mark before its first document and a count of
    that one's tokens. Its third part counts the failures that were passed on from there."""

    def __init__(self, upstream: Node, length: int, eos: int | None) -> None:
        super().__init__(finished(upstream))
        self._length, self._eos = length, eos

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.pack({self._length}, eos={self._eos})"

    def outline(self) -> Outline:
        return super().outline()._replace(fields=None)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        before, used, reported = mark or (None, 0, 0)
        row_start, failures, filled = (before, used), 0, 0
        pieces: list[Array] = []
        tallies: list[Tally] = []
        with contextlib.closing(self.inputs[0].open(trip.unlimited(), before)) as flow:
            while document := (yield from pull(flow)):
                after, latest = document.mark, document
                if (tokens := tokens_of(document)) is None:
                    before, failures = after, failures + 1
                    if failures > reported:
                        document.mark = (*row_start, failures)
                        yield document
                    continue
                if self._eos is not None:
                    tokens = np.append(tokens, self._eos)
                tallies += () if used else document.tallies
                while used < len(tokens):
                    pieces.append(piece := tokens[used : used + self._length - filled])
                    used, filled = used + len(piece), filled + len(piece)
                    if filled == self._length:
                        row_start = (before, used) if used < len(tokens) else (after, 0)
                        yield self._row(pieces, document, (*row_start, 0), tallies)
                        pieces, tallies, filled, failures, reported = [], [], 0, 0, 0
                before, used = after, 0
        if pieces:
            yield self._row(pieces, latest, (before, 0, 0), tallies)

    def _row(self, pieces: list[Array], last: Item, mark: Mark, tallies: list[Tally]) -> Item:
        lengths = np.array([len(piece) for piece in pieces])
        filled = int(lengths.sum())
        ids, positions, segments = (np.zeros(self._length, np.int64) for _ in range(3))
        ids[:filled], ids[filled:] = np.concatenate(pieces), self._eos or 0
        positions[:filled] = np.arange(filled) - np.repeat(lengths.cumsum() - lengths, lengths)
        segments[:filled] = np.repeat(np.arange(1, len(pieces) + 1), lengths)
        row = {"input_ids": ids, "position_ids": positions, "segment_ids": segments}
        item = Item(last.index, last.source_index, key_of=last.key_of, value=row, mark=mark)
        item.size, item.tallies = 3 * ids.nbytes, tuple(tallies)
        return item
