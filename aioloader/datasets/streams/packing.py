"""Documents of tokens into rows of one length."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from aioloader.datasets.streams.flow import Credit, Element, Flow, Mark, pull
from aioloader.datasets.streams.maps import finished
from aioloader.datasets.streams.node import Node, Pass
from aioloader.sample import Array
from aioloader.transforms.tokens import as_tokens


def tokens_of(element: Element) -> Array | None:
    """A sample's tokens. If it has none to read, it fails."""
    if element.error is not None:
        return None
    try:
        return _as_tokens(element.value)
    except (TypeError, ValueError) as error:
        element.fail(error, "transform")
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

    def open(self, trip: Pass, mark: Mark) -> Flow:
        before, used, reported = mark or (None, 0, 0)
        row_start, failures, filled = (before, used), 0, 0
        pieces: list[Array] = []
        credits: list[Credit] = []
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
                credits += () if used else document.credits
                while used < len(tokens):
                    pieces.append(piece := tokens[used : used + self._length - filled])
                    used, filled = used + len(piece), filled + len(piece)
                    if filled == self._length:
                        row_start = (before, used) if used < len(tokens) else (after, 0)
                        yield self._row(pieces, document, (*row_start, 0), credits)
                        pieces, credits, filled, failures, reported = [], [], 0, 0, 0
                before, used = after, 0
        if pieces:
            yield self._row(pieces, latest, (before, 0, 0), credits)

    def _row(
        self, pieces: list[Array], last: Element, mark: Mark, credits: list[Credit]
    ) -> Element:
        lengths = np.array([len(piece) for piece in pieces])
        filled = int(lengths.sum())
        ids, positions, segments = (np.zeros(self._length, np.int64) for _ in range(3))
        ids[:filled], ids[filled:] = np.concatenate(pieces), self._eos or 0
        positions[:filled] = np.arange(filled) - np.repeat(lengths.cumsum() - lengths, lengths)
        segments[:filled] = np.repeat(np.arange(1, len(pieces) + 1), lengths)
        row = {"input_ids": ids, "position_ids": positions, "segment_ids": segments}
        return Element(
            row,
            mark,
            last.index,
            last.source_index,
            last.source,
            size=3 * ids.nbytes,
            credits=tuple(credits),
        )
