"""A shuffle for data that is stored in blocks, which reads each of them about once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aioloader.sample import Indices
from aioloader.sampling.block_order import Rearrangement, sliced, spread
from aioloader.sampling.permutation import Permutation
from aioloader.sampling.remainder import Remainder, left_of
from aioloader.sampling.samplers import ComputedSampler
from aioloader.sampling.windows import Windows, most_of, shares

_NOMINAL_BLOCK = 1024
_STRETCH = 65_536
NOMINAL_WINDOW = 256
_VERSION_1_WINDOW = 32


class Layout(NamedTuple):
    """Which samples are stored together. No block is empty."""

    edges: Indices
    """Block i has the places from `edges[i]` to `edges[i + 1]`."""
    window: int = NOMINAL_WINDOW
    """How many blocks to mix at a time."""
    indices: Indices | None = None
    """The sample at each place. None where they are in order."""

    @classmethod
    def nominal(cls, length: int) -> "Layout":
        """For data that isn't in blocks."""
        return cls(np.append(np.arange(0, length, _NOMINAL_BLOCK), length))

    @classmethod
    def joined(cls, layouts: Sequence["Layout"]) -> "Layout":
        starts = np.cumsum([0, *(layout.length for layout in layouts)])
        shifted = list(zip(layouts, starts, strict=False))
        edges = np.concatenate([[0], *(layout.edges[1:] + start for layout, start in shifted)])
        window = min(layout.window for layout in layouts)
        if all(layout.indices is None for layout in layouts):
            return cls(edges, window)
        indices = [layout.at(np.arange(layout.length)) + start for layout, start in shifted]
        return cls(edges, window, np.concatenate(indices))

    @property
    def length(self) -> int:
        return int(self.edges[-1])

    @property
    def block_count(self) -> int:
        return len(self.edges) - 1

    def in_version_1(self) -> "Layout":
        return self._replace(window=min(self.window, _VERSION_1_WINDOW))

    def at(self, places: Indices) -> Indices:
        return places if self.indices is None else self.indices[places]

    def of_view(
        self, length: int, to_parent: Callable[[Indices], Indices], span: range | None
    ) -> "Layout":
        """Unless they are a `span`, the view's samples take 8 bytes each, and 2 or 4 meanwhile."""
        if span is not None and span.step > 0 and self.indices is None:
            edges = -((span.start - self.edges) // span.step)
            return Layout(np.unique(edges.clip(0, length)), self.window)
        numbers = np.arange(self.block_count, dtype=np.min_scalar_type(self.block_count))
        owners = np.repeat(numbers, np.diff(self.edges))
        if self.indices is not None:
            owners[self.indices] = owners.copy()
        blocks, counts = np.empty(length, numbers.dtype), np.zeros(len(numbers), np.int64)
        for start in range(0, length, _STRETCH):
            some = owners[to_parent(np.arange(start, min(length, start + _STRETCH)))]
            blocks[start : start + _STRETCH] = some
            counts += np.bincount(some, minlength=len(counts))
        edges = np.unique(np.append(0, np.cumsum(counts)))
        in_order = (blocks[1:] >= blocks[:-1]).all()
        return Layout(edges, self.window, None if in_order else blocks.argsort(kind="stable"))

    @property
    def window_length(self) -> int:
        """In samples, on average."""
        return min(self.length, self.window * self.length // max(1, self.block_count))


class BlockSampler(ComputedSampler):
    """The blocks are shuffled, laid end to end, and cut into one run for each rank. A run is cut
    into windows, each of which is permuted. Positions go to the ranks in turn, as they are dealt.

    `earlier` has, for each generation of ranks before these, how much of its share each rank used.
    The order is then of the samples that are left. With `version_1`, the first generation has the
    order of that version of the state.
    """

    def __init__(
        self,
        layout: Layout,
        seed: int,
        world_size: int,
        earlier: Sequence[Sequence[int]] = (),
        version_1: bool = False,
    ) -> None:
        length = layout.length
        for used in earlier:
            length = int(left_of(shares(length, len(used)), used).sum())
        super().__init__(length, seed)
        self._layout, self._world_size = layout, world_size
        self._earlier, self._version_1 = earlier, version_1

    def _lookup(self, epoch: int) -> Callable[[Indices], Indices]:
        layout, count = self._layout, self._layout.block_count
        if self._version_1:
            blocks = Permutation(count, "blocks", self._seed, epoch)(np.arange(count))
        else:
            blocks = spread(count, self._seed, epoch)
        laid_out = Rearrangement.of(layout.edges, blocks)
        steps: list[Callable[[Indices], Indices]] = [layout.at, laid_out.former]
        edges = laid_out.edges
        for generation, ranks in enumerate([*map(len, self._earlier), self._world_size]):
            old = self._version_1 and not generation
            # By a whole epoch's run, since slicing the last few blocks would multiply their reads.
            most = most_of(layout.length // ranks)
            if ranks > 1 and not old and (slices := sliced(edges, most)):
                steps.append(slices.former)
                edges = slices.edges
            key = (self._seed, epoch, generation) if generation else (self._seed, epoch)
            window = (layout.in_version_1() if old else layout).window
            windows = Windows(edges, ranks, window, key, old)
            if generation < len(self._earlier):
                remainder = Remainder(windows, self._earlier[generation])
                steps.append(remainder)
                edges = remainder.edges(edges)

        def lookup(positions: Indices) -> Indices:
            places = windows(positions)
            for step in reversed(steps):
                places = step(places)
            return places

        return lookup
