"""Which of a dataset's samples a view shows. The dataset's length is asked for only when needed."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from aioloader import arguments
from aioloader.sample import Indices
from aioloader.sampling.orders import in_range
from aioloader.sampling.permutation import Permutation


class Selected(NamedTuple):
    length: int
    to_parent: Callable[[Indices], Indices]
    span: range | None = None
    """Where the parent's indices are evenly spaced."""


class Selection(Protocol):
    """Its `str` is how a repr shows it."""

    def resolve(self, parent_length: int) -> Selected: ...


class Slice:
    def __init__(self, part: slice) -> None:
        part.indices(0)  # raises for a zero step, or bounds that aren't integers
        self._part = part

    def resolve(self, parent_length: int) -> Selected:
        chosen = range(parent_length)[self._part]
        return Selected(len(chosen), lambda indices: chosen.start + indices * chosen.step, chosen)

    def __str__(self) -> str:
        bounds = self._part.start, self._part.stop, self._part.step
        written = ":".join("" if bound is None else str(bound) for bound in bounds)
        return f"slice({written.removesuffix(':')})"


class Listed:
    def __init__(self, indices: Iterable[int]) -> None:
        self._indices = np.asarray(indices if hasattr(indices, "dtype") else list(indices)).copy()
        kind = self._indices.dtype.kind
        if self._indices.ndim != 1 or (self._indices.size and kind not in "iu"):
            hint = ": numpy.flatnonzero(mask) gives them" if kind == "b" else ""
            raise TypeError(f"subset takes a flat sequence of integer indices{hint}")

    def resolve(self, parent_length: int) -> Selected:
        chosen = in_range(self._indices, parent_length)
        return Selected(len(chosen), chosen.take)

    def __str__(self) -> str:
        return f"subset({len(self._indices):,} indices)"


class Share(NamedTuple):
    """The part of a seeded shuffle that lies between two fractions of its length."""

    start: float
    stop: float
    seed: int

    def resolve(self, parent_length: int) -> Selected:
        first, end = round(self.start * parent_length), round(self.stop * parent_length)
        shuffled = Permutation(parent_length, "split", self.seed)
        return Selected(end - first, lambda indices: shuffled(indices + first))

    def __str__(self) -> str:
        return f"split({self.start:g} to {self.stop:g}, seed={self.seed})"


def selected_length(selection: Selection, parent_length: int | None) -> int | None:
    """As far as it is known at no cost."""
    if isinstance(selection, Listed):
        return len(selection._indices)
    return None if parent_length is None else selection.resolve(parent_length).length


def checked_share(start: Any, stop: Any, seed: Any) -> Share:
    start, stop = arguments.fraction("start", start), arguments.fraction("stop", stop)
    return Share(start, max(start, stop), arguments.integer("seed", seed))


def shares(fractions: Iterable[Any], seed: int) -> list[Share]:
    sizes = [arguments.fraction("each fraction of a split", size) for size in fractions]
    if not math.isclose(sum(sizes), 1, abs_tol=1e-6):
        raise ValueError(f"the fractions of a split must sum to 1, not {sum(sizes):g}")
    edges = [0.0, *(min(edge, 1.0) for edge in itertools.accumulate(sizes[:-1])), 1.0]
    return [checked_share(start, stop, seed) for start, stop in itertools.pairwise(edges)]
