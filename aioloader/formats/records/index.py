"""Where each record of a file is, in 8 bytes a record, or 12 if they span several lines."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aioloader.formats.records.records import Spans
from aioloader.formats.shared.part import BLOCK_BYTES
from aioloader.sample import Array, Indices

_KEY_PARTS = 16


class Index(NamedTuple):
    edges: Indices
    """A block is the records that start within one `BLOCK_BYTES` of the file."""
    bases: Indices
    """Each block's offset."""
    starts: Array
    """From the block's offset."""
    lengths: Array
    line_rows: Array
    """For text, the records that don't start on the line after the one before them did."""
    lines: Array
    """The line of each of those or, where `line_rows` is empty, of every record."""
    strays: Indices
    """A row of (sample, offset, length) for each further piece of a sample, sorted."""

    def offsets(self, rows: Indices) -> Indices:
        return np.add(self.bases[self.edges.searchsorted(rows, "right") - 1], self.starts[rows])

    def lines_of(self, rows: Indices) -> Indices:
        if not len(self.line_rows):
            return self.lines[rows].astype(np.int64) if len(self.lines) else np.zeros_like(rows)
        runs = self.line_rows.searchsorted(rows.astype("<u4"), "right") - 1
        return np.add(rows - self.line_rows[runs], self.lines[runs])

    @property
    def nbytes(self) -> int:
        """Of the records."""
        return int(self.lengths.sum(dtype=np.int64) + self.strays[:, 2].sum())


def build_index(found: Iterable[tuple[Spans, list[int] | None]], text: bool) -> Index:
    # A bytearray grows in place, where joining arrays would take twice the memory.
    starts, lengths, line_rows, lines, keys = (bytearray() for _ in range(5))
    pages, edges, count, last_line = [-1], [], 0, -2
    for spans, their_keys in found:
        page = spans.offsets // BLOCK_BYTES
        firsts = np.flatnonzero(np.diff(page, prepend=pages[-1]))
        pages += page[firsts].tolist()
        edges += (count + firsts).tolist()
        if text:
            jumps = np.flatnonzero(np.diff(spans.lines, prepend=last_line) != 1)
            if (not line_rows) if count else len(jumps) > len(page) // 2:  # most span several lines
                lines += spans.lines.astype("<u4").data
            else:
                line_rows += (count + jumps).astype("<u4").data
                lines += spans.lines[jumps].astype("<u4").data
            last_line = spans.lines[-1]
        count += len(page)
        starts += (spans.offsets % BLOCK_BYTES).astype("<u4").data
        lengths += (spans.stops - spans.starts).astype("<u4").data
        keys += np.array(their_keys or (), np.int64).data
    index = Index(
        np.array([*edges, count], np.int64),
        np.array(pages[1:], np.int64) * BLOCK_BYTES,
        np.frombuffer(starts, "<u4"),
        np.frombuffer(lengths, "<u4"),
        np.frombuffer(line_rows, "<u4"),
        np.frombuffer(lines, "<u4"),
        np.empty((0, 3), np.int64),
    )
    return _gather_strays(index, np.frombuffer(keys, np.int64))


def _gather_strays(index: Index, keys: Indices) -> Index:
    """A sample stands where its first piece does."""
    parts = keys.view(np.uint8)[::8] % _KEY_PARTS  # sorting all at once would double the memory
    if all(np.diff(np.sort(keys[parts == part])).all() for part in range(_KEY_PARTS)):
        return index
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    heads = np.sort(firsts)
    rest = np.setdiff1d(np.arange(len(keys)), heads)
    owners = heads.searchsorted(firsts[groups[rest]])
    strays = np.stack([owners, index.offsets(rest), index.lengths[rest]], axis=1)
    edges = heads.searchsorted(index.edges)
    filled = np.flatnonzero(np.diff(edges))
    return Index(
        np.append(edges[filled], len(heads)),
        index.bases[filled],
        index.starts[heads],
        index.lengths[heads],
        index.line_rows,
        index.lines,
        strays[owners.argsort(kind="stable")],
    )


class SeenKeys:
    """Sorted runs that are merged as they grow: 8 bytes a key, where a set takes 60."""

    def __init__(self) -> None:
        self._runs: list[Indices] = []

    def first_repeat(self, keys: list[int]) -> int | None:
        """The place of the first that has come before. All of them are then remembered."""
        given = np.array(keys, np.int64)
        fresh, firsts = np.unique(given, return_index=True)
        repeated = np.ones(len(given), bool)
        repeated[firsts] = False
        for run in self._runs:
            repeated |= run[run.searchsorted(given) % len(run)] == given
        while self._runs and len(self._runs[-1]) <= 2 * len(fresh):
            fresh = np.concatenate([self._runs.pop(), fresh])
            fresh.sort()
        self._runs.append(fresh)
        return int(repeated.argmax()) if repeated.any() else None
