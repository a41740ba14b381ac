"""A `MultiView` that begins a chain, done in one go with the decoding.

One decode covers the crops of all views, at the least scale that serves them all. Each view is
resampled from it, straight into its batch where no step needs it as uint8.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.jpeg import Cut, Jpeg, Window
from aioloader.codecs.resize import INTERPOLATIONS, own_copy
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Path, replace_at, value_at
from aioloader.transforms.base import Rng
from aioloader.transforms.chain import Chain, reference
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.head import Place, Plan, blank, leading_flips, whole, window_of
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import Move, apply_moves, leading_window
from aioloader.transforms.tail import Tail


class Source(NamedTuple):
    """The sample, with the path and the upright shape of its image."""

    sample: Any
    path: Path
    shape: tuple[int, int, int]


@dataclass(slots=True)
class _View:
    """One view of a sample, whose `moves` are drawn for the first `done` steps of its chain."""

    chain: Chain
    rng: Rng
    moves: Sequence[Move]
    done: int
    tail: Tail | None
    """Its own, or the one that follows the `MultiView`."""
    place: Callable[[Kernel], Array]
    later: Sequence[Move] = ()
    """The moves that `result` lacks."""
    result: Any = None
    kernel: Kernel | None = None
    """Set if `result` is finished but for its pixels, which a job is to write."""


class ViewHead:
    """As `Head`. `tail` is set if it is all that comes after the views, and begins with `ToTensor`.

    `generators` gives each view's, and `join` makes one sample of the views' results.
    """

    def __init__(
        self,
        chains: Sequence[Chain],
        generators: Callable[[Rng], Sequence[Rng]],
        join: Callable[[Any, Sequence[Any]], Any],
        before: int,
        tail: Tail | None,
    ) -> None:
        self._chains, self._generators, self._join, self._before = chains, generators, join, before
        self._tail = None if any(chain.tail for chain in chains) else tail
        self.steps: Sequence[Geometric] = next(c._head.steps for c in chains if c._head)

    def plan_jpeg(
        self,
        sample: Any,
        path: Path,
        encoded: EncodedImage,
        jpeg: Jpeg,
        rng: Rng,
        place: Place | None,
    ) -> Plan:
        shape = *jpeg.upright_size, len(encoded.mode) if encoded.mode else jpeg.channels
        fill = functools.partial(_decode, encoded, jpeg)
        return Plan(None, lambda _: self._make(Source(sample, path, shape), fill, rng, place))

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        source, fill = Source(sample, path, image.shape), functools.partial(_resample, image)
        return Plan(None, lambda _: self._make(source, fill, rng, place))

    def _make(
        self,
        source: Source,
        fill: Callable[[Source, list[_View]], None],
        rng: Rng,
        place: Place | None,
    ) -> tuple[Any, int]:
        sample, path, shape = source
        sample = decode_sample(replace_at(sample, path, blank(*shape)))
        source = Source(sample, path, shape)
        # Without a place, collate does the tail better: on a GPU, or with one copy less.
        tail = self._tail if place and self._tail and self._tail.acts_on(sample, path) else None
        views = []
        for number, draws in enumerate(self._generators(rng)):
            chain = self._chains[number]
            moves, done = chain._head.draw(*shape[:2], draws) if chain._head else ([], 0)
            memory = functools.partial(_memory, place, (*path, number))
            views.append(_View(chain, draws, moves, done, chain.tail or tail, memory))
        fill(source, views)
        joined = self._join(sample, [_finished(source, view) for view in views])
        return joined, self._before + 1 + (len(tail) if tail else 0)


def _memory(place: Place | None, path: Path, kernel: Kernel) -> Array:
    return kernel.empty(1, np.empty)[0] if place is None else place(kernel, path)


def _decode(encoded: EncodedImage, jpeg: Jpeg, source: Source, views: list[_View]) -> None:
    if native.extension is not None and encoded.mode != "RGBA":
        if all(native.attempt(_jobs(jpeg, source, views))):
            return
        count_fallback("native decoding")
    image = encoded.decode()
    for view in views:
        moved = apply_moves(image, view.moves)
        if view.kernel is None:
            view.result, view.later = own_copy(moved), ()
        else:  # so that the batch stays whole
            view.result[...] = view.kernel.stack([moved], np.empty)[0]


def _jobs(jpeg: Jpeg, source: Source, views: list[_View]) -> list[native.Job]:
    """The decode, and then a job for each view."""
    found = [window_of(jpeg, view.moves) for view in views]
    windows = [window or whole(*source.shape[:2]) for window, _ in found]
    cuts = [jpeg.locate(window) for window in windows]
    factor = min(cut.factor for cut in cuts)
    if any(cut.factor != factor for cut in cuts):
        cuts = [jpeg.locate(window, factor) for window in windows]
    tops, bottoms, lefts, rights = zip(*(cut.edges for cut in cuts), strict=True)
    y, bottom, x, right = edges = min(tops), max(bottoms), min(lefts), max(rights)
    height, width = bottom - y, right - x
    pixels = np.empty((height, width, min(jpeg.channels, source.shape[2])), np.uint8)
    union = Cut(factor, edges, (0, 0, height, width), height, width, "nearest")
    jobs = [jpeg.job(union, pixels, None)]
    for view, window, (_, rest), cut in zip(views, windows, found, cuts, strict=True):
        top, bottom, left, right = cut.edges
        target, affine = _target(source, view, window, rest)
        part = pixels[top - y : bottom - y, left - x : right - x]
        filter = INTERPOLATIONS.index(cut.interpolation)
        jobs.append(
            native.Job(part, None, cut.box, filter, jpeg.orientation.stored(target), affine)
        )
    return jobs


def _resample(image: Array, source: Source, views: list[_View]) -> None:
    jobs = []
    for view in views:
        window, rest = leading_window(view.moves, *image.shape[:2], stop_at_scale=True)
        window = window or whole(*image.shape[:2])
        top, left, rows, columns = map(int, window.source)
        part = image[top : top + rows, left : left + columns]
        filter = INTERPOLATIONS.index(window.interpolation)
        target, affine = _target(source, view, window, rest)
        jobs.append(native.Job(part, None, (0, 0, rows, columns), filter, target, affine))
    native.run(jobs)


def _target(
    source: Source, view: _View, window: Window, rest: Sequence[Move]
) -> tuple[Array, native.ChannelAffine | None]:
    """Gives the view its memory. A job writes to this array, which does the first flips."""
    down, across, view.later = leading_flips(rest)
    shape = window.height, window.width, source.shape[2]
    if not view.later and view.done == view.chain.tail_start and view.tail:
        sample = replace_at(source.sample, source.path, blank(*shape))
        if kernel := view.tail.native_kernel(sample, source.path):
            view.result, view.kernel = view.place(kernel), kernel
            return view.result.transpose(1, 2, 0)[::down, ::across], kernel.channel_affine
    view.result = np.empty(shape, np.uint8)
    return view.result[::down, ::across], None


def _finished(source: Source, view: _View) -> Any:
    """The sample after all of the view's steps."""
    image = own_copy(apply_moves(view.result, view.later)) if view.later else view.result
    sample = replace_at(source.sample, source.path, image)
    if view.done:
        height, width, _ = source.shape
        sample = move_targets(sample, source.path, height, width, view.moves, view.chain.steps[0])
    if view.kernel is not None:
        return sample
    sample = view.chain.until_tail(sample, view.rng, view.done)
    if view.tail is None:
        return sample
    kernel, image = view.tail.native_kernel(sample, source.path), value_at(sample, source.path)
    if kernel is None or not native.takes(image):
        return reference(view.tail.steps, sample, None, True)
    row, box = view.place(kernel), (0, 0, *image.shape[:2])
    native.run([native.Job(image, None, box, 0, row.transpose(1, 2, 0), kernel.channel_affine)])
    return replace_at(sample, source.path, row)
