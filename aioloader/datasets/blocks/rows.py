"""Some samples of a dataset in blocks, at hand but not yet copied out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.collate.default import Collator
from aioloader.datasets.blocks.cache import Rows
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices, measure

_FEW_PIECES = 4


class Group(NamedTuple):
    """Those of the wanted samples that are in one block or file."""

    number: int
    places: Indices
    """Among the wanted."""
    rows: Indices
    """Within the block or file."""


def grouped(indices: Indices, edges: Indices) -> Iterator[Group]:
    if not len(indices):
        return
    first, last = (edges.searchsorted([indices.min(), indices.max()], "right") - 1).tolist()
    if first == last:
        yield Group(first, np.arange(len(indices)), indices - edges[first])
        return
    numbers = edges.searchsorted(indices, "right") - 1
    places = numbers.argsort(kind="stable")
    numbers = numbers[places]
    rows = indices[places] - edges[numbers]
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]
    stops = [*starts[1:], len(indices)]
    for number, start, stop in zip(numbers[starts].tolist(), starts, stops, strict=True):
        yield Group(number, places[start:stop], rows[start:stop])


def as_samples(values: Array | list[Any]) -> list[Any]:
    """A column's values, in the types that collate into its dtype again."""
    if isinstance(values, list):
        return values
    is_pythons = values.ndim == 1 and (values.dtype == np.int64 or values.dtype.kind in "bO")
    return list(values.tolist() if is_pythons else values)


def require_only_text(types: set[type]) -> None:
    """Of a column's values. One that starts with text is passed on without being collated."""
    if str in types and not types <= {str, bytes, list, type(None)}:
        raise TypeError("a field holds text and other values")


class FlatRows(NamedTuple):
    """A block's `flat_rows`, if all are plain arrays: each row is one opaque item of a flat array.

    NumPy gives up the GIL to index any other kind, and a shuffled batch does that for each block.
    """

    rows: dict[str, Array]
    kinds: dict[str, tuple[np.dtype[Any], tuple[int, ...]]]

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> "FlatRows":
        return cls(
            {n: a.reshape(-1).view(f"V{a[:1].nbytes}") for n, a in arrays.items()},
            {name: (array.dtype, array.shape[1:]) for name, array in arrays.items()},
        )


class LoadedRows(NamedTuple):
    """Some samples whose blocks are at hand. Its methods copy them out, and may block."""

    pieces: Sequence[tuple[Group, Rows]]
    copied: list[Any]
    """With a slot for each sample. Those that are in no piece are already filled."""

    def samples(self) -> list[Any]:
        """As stored. An exception stands for a failed one."""
        samples = list(self.copied)
        for group, block in self.pieces:
            try:
                found = block.samples(group.rows)
            except Exception as error:
                found = [error] * len(group.rows)
            for place, sample in zip(group.places.tolist(), found, strict=True):
                samples[place] = sample
        return samples

    def batch(self, allocate: Allocate) -> dict[str, Any] | None:
        """What collating the samples would give. None, or an error, where they need a look each."""
        if not self.pieces:
            return None
        columns = self._columns(allocate)
        for name, values in columns.items():
            if isinstance(values, list) and type(values[0]) is not str:
                if measure(values)[1]:
                    return None
                columns[name] = Collator(allocate).collate(values, (name,))
        return columns

    def _columns(self, allocate: Allocate) -> dict[str, Any]:
        if len(self.pieces) == 1:
            [(group, block)] = self.pieces
            return block.columns(group.rows, allocate)
        order = np.concatenate([group.places for group, _ in self.pieces]).argsort()
        gather = getattr(self.pieces[0][1], "gather", None)
        if gather is not None and (columns := gather(self.pieces, order)) is not None:
            return dict(columns)
        packs: list[Any] = [getattr(block, "flat_rows", None) for _, block in self.pieces]
        if len(packs) > _FEW_PIECES and all(
            pack and pack.kinds == packs[0].kinds for pack in packs
        ):
            pieces = [
                (pack.rows, group.rows) for pack, (group, _) in zip(packs, self.pieces, strict=True)
            ]
            return {
                name: np.concatenate([stored[name][rows] for stored, rows in pieces])[order]
                .view(dtype)
                .reshape(len(order), *shape)
                for name, (dtype, shape) in packs[0].kinds.items()
            }
        parts = [block.columns(group.rows, allocate) for group, block in self.pieces]
        if any(list(part) != list(parts[0]) for part in parts):
            raise LookupError("the blocks differ in their fields")
        return {name: _merged([part[name] for part in parts], order) for name in parts[0]}


def _merged(parts: list[Any], order: Indices) -> Array | list[Any]:
    kinds = {None if isinstance(part, list) else (part.dtype, part.shape[1:]) for part in parts}
    if len(kinds) == 1 and None not in kinds:
        return np.concatenate(parts)[order]
    if any(kind == (np.float64, ()) for kind in kinds):
        raise TypeError("only the samples show whether the floats are Python's or NumPy's")
    values = [value for part in parts for value in as_samples(part)]
    require_only_text(set(map(type, values)))
    return [values[place] for place in order.tolist()]
