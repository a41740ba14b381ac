"""A `MultiView` that begins a chain, done in one go with the decoding.

One decode covers the crops of all views, at the least scale that serves them all. Each view is
resampled from it, straight into its batch where no step needs it as uint8.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.jpeg import Jpeg, Window
from aioloader.codecs.resize import INTERPOLATIONS, own_copy
from aioloader.codecs.video.index import VideoIndex
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Indices, Path, replace_at, value_at
from aioloader.transforms.base import Rng
from aioloader.transforms.chain import Chain, reference
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.head import Place, Plan, _blank, _leading_flips, _whole, _window_of
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import Move, apply_moves, leading_window
from aioloader.transforms.tail import Tail


@dataclass(slots=True)
class _View:
    """One view of a sample, whose `moves` are drawn for the first `done` steps of its chain."""

    number: int
    chain: Chain
    rng: Rng
    moves: Sequence[Move]
    done: int
    tail: Tail | None
    """Its own, or the one that follows the `MultiView`."""
    later: Sequence[Move] = ()
    """The moves that `result` lacks."""
    result: Any = None
    kernel: Kernel | None = None
    """Set if `result` is finished but for its pixels, which a job is to write."""


class _Draft(NamedTuple):
    """A sample whose image, of this upright shape, is yet to be made."""

    sample: Any
    path: Path
    shape: tuple[int, ...]
    views: list[_View]
    place: Place | None
    done: int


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
        draft = self._draw(sample, path, shape, rng, place)
        is_native = native.extension is not None and encoded.mode != "RGBA"

        def finish(was_done: bool) -> tuple[Any, int]:
            if not was_done:
                count_fallback("native decoding" if is_native else "fused decoding")
                _move_one_by_one(encoded.decode(), draft.views)
            return self._finish(draft)

        return Plan(_jobs_for_jpeg(jpeg, draft) if is_native else None, finish)

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        """For an image that the extension takes. The result is that of the steps one by one."""
        draft = self._draw(sample, path, image.shape, rng, place)
        jobs = [_job_for_pixels(image, draft, view) for view in draft.views]

        def finish(was_done: bool) -> tuple[Any, int]:
            if not was_done:
                native.run(jobs)
            return self._finish(draft)

        return Plan(jobs, finish)

    def _draw(
        self, sample: Any, path: Path, shape: tuple[int, ...], rng: Rng, place: Place | None
    ) -> _Draft:
        sample = replace_at(sample, path, _blank(*shape))
        # Without a place, collate does the tail better: on a GPU, or with one copy less.
        tail = self._tail if place and self._tail and self._tail.acts_on(sample, path) else None
        views: list[_View] = []
        for chain, draws in zip(self._chains, self._generators(rng), strict=True):
            moves, done = chain._head._draw(shape[0], shape[1], draws) if chain._head else ([], 0)
            views.append(_View(len(views), chain, draws, moves, done, chain.tail or tail))
        return _Draft(sample, path, shape, views, place, self._before + 1 + len(tail or ()))

    def _finish(self, draft: _Draft) -> tuple[Any, int]:
        sample = decode_sample(draft.sample)
        results = [_finished(sample, draft, view) for view in draft.views]
        return self._join(sample, results), draft.done


class ViewClips:
    """As `ClipHead`, for views that each begin with a clip step: only their frames are decoded."""

    def __init__(
        self,
        chains: Sequence[Chain],
        generators: Callable[[Rng], Sequence[Rng]],
        join: Callable[[Any, Sequence[Any]], Any],
        before: int,
    ) -> None:
        self._chains, self._generators, self._join, self._before = chains, generators, join, before
        self.step = chains[0].steps[0]

    def draw(self, index: VideoIndex, rng: Rng) -> Indices:
        views = zip(self._chains, self._generators(rng), strict=True)
        return np.concatenate(
            [chain.clips.draw(index, draws) for chain, draws in views if chain.clips]
        )

    def decode_nbytes(self, sample: Any, path: Path) -> int:
        return sum(chain.decode_nbytes(sample) for chain in self._chains)

    def plan(self, sample: Any, path: Path, rng: Rng, place: Place | None) -> Plan:
        def finish(_: bool) -> tuple[Any, int]:
            rest = decode_sample(replace_at(sample, path, None))
            shared = replace_at(rest, path, value_at(sample, path))
            views = zip(self._chains, self._generators(rng), strict=True)
            results = [chain.run(shared, draws, np.empty) for chain, draws in views]
            return self._join(shared, results), self._before + 1

        return Plan(None, finish)


def _memory(draft: _Draft, view: _View, kernel: Kernel) -> Array:
    if draft.place is not None:
        return draft.place(kernel, (*draft.path, view.number))
    image: Array = kernel.empty(1, np.empty)[0]
    return image


def _move_one_by_one(image: Array, views: list[_View]) -> None:
    for view in views:
        moved = apply_moves(image, view.moves)
        if view.kernel is None:
            view.result, view.later = own_copy(moved), ()
        else:  # so that the batch stays whole
            view.result[...] = view.kernel.stack([moved], np.empty)[0]


def _jobs_for_jpeg(jpeg: Jpeg, draft: _Draft) -> list[native.Job]:
    """The decode, and then a job for each view."""
    found = [_window_of(jpeg, view.moves) for view in draft.views]
    windows = [window or _whole(*jpeg.upright_size) for window, _ in found]
    cuts = [jpeg.locate(window) for window in windows]
    factor = min(cut.factor for cut in cuts)
    if any(cut.factor != factor for cut in cuts):
        cuts = [jpeg.locate(window, factor) for window in windows]
    tops, bottoms, lefts, rights = zip(*(cut.edges for cut in cuts), strict=True)
    y, x = min(tops), min(lefts)
    union = cuts[0]._replace(edges=(y, max(bottoms), x, max(rights)))
    jobs = [jpeg.job(union, draft.shape[2], None)]
    for view, window, (_, rest), cut in zip(draft.views, windows, found, cuts, strict=True):
        top, bottom, left, right = cut.edges
        edges = top - y, bottom - y, left - x, right - x
        target, affine = _target(draft, view, window, rest)
        target, filter = jpeg.orientation.stored(target), INTERPOLATIONS.index(cut.interpolation)
        jobs.append(native.Job(None, edges, cut.box, filter, target, affine))
    return jobs


def _job_for_pixels(image: Array, draft: _Draft, view: _View) -> native.Job:
    height, width, _ = image.shape
    window, rest = leading_window(view.moves, height, width, stop_at_scale=True)
    window = window or _whole(height, width)
    top, left, rows, columns = map(int, window.source)
    return native.Job(
        image[top : top + rows, left : left + columns],
        None,
        (0, 0, rows, columns),
        INTERPOLATIONS.index(window.interpolation),
        *_target(draft, view, window, rest),
    )


def _target(
    draft: _Draft, view: _View, window: Window, rest: Sequence[Move]
) -> tuple[Array, native.ChannelAffine | None]:
    """Gives the view its memory. A job writes to this array, which does the first flips."""
    down, across, view.later = _leading_flips(rest)
    shape = window.height, window.width, draft.shape[2]
    if not view.later and view.done == view.chain.tail_start and view.tail:
        sample = replace_at(draft.sample, draft.path, _blank(*shape))
        if kernel := view.tail.native_kernel(sample, draft.path):
            view.result, view.kernel = _memory(draft, view, kernel), kernel
            return view.result.transpose(1, 2, 0)[::down, ::across], kernel.channel_affine
    view.result = np.empty(shape, np.uint8)
    return view.result[::down, ::across], None


def _finished(sample: Any, draft: _Draft, view: _View) -> Any:
    """The sample after all of the view's steps."""
    image = own_copy(apply_moves(view.result, view.later)) if view.later else view.result
    sample = replace_at(sample, draft.path, image)
    if view.done:
        height, width, _ = draft.shape
        sample = move_targets(sample, draft.path, height, width, view.moves, view.chain.steps[0])
    if view.kernel is not None:
        return sample
    sample = view.chain.until_tail(sample, view.rng, view.done)
    if view.tail is None:
        return sample
    kernel, image = view.tail.native_kernel(sample, draft.path), value_at(sample, draft.path)
    if kernel is None or not native.takes(image):
        return reference(view.tail.steps, sample, None, True)
    row, box = _memory(draft, view, kernel), (0, 0, image.shape[0], image.shape[1])
    native.run([native.Job(image, None, box, 0, row.transpose(1, 2, 0), kernel.channel_affine)])
    return replace_at(sample, draft.path, row)
