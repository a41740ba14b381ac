"""A `MultiView` that begins a chain, done in one go with the decoding.

One decode covers the crops of all views, at the least scale that serves them all. Each view is
resampled from it, straight into its batch where no step needs it as uint8.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.jpeg import Jpeg
from aioloader.codecs.resize import INTERPOLATIONS, own_copy
from aioloader.codecs.video.index import VideoIndex
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Indices, Path, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.chain import Chain, reference
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import apply_moves
from aioloader.transforms.plans import (
    Draft,
    Place,
    Plan,
    blank,
    on_its_own,
    whole_window,
    window_of,
)
from aioloader.transforms.tail import Tail


class _View(NamedTuple):
    draft: Draft
    chain: Chain
    rng: Rng
    tail: Tail | None
    """Its own, or the one that follows the `MultiView`."""


class ViewHead:
    """As `Head`. The steps `after` follow the views, and `tail` is what they end with.

    `generators` gives each view's, and `join` makes one sample of the views' results.
    """

    def __init__(
        self,
        chains: Sequence[Chain],
        generators: Callable[[Rng], Sequence[Rng]],
        join: Callable[[Any, Sequence[Any]], Any],
        before: int,
        after: Sequence[Transform],
        tail: Tail | None,
    ) -> None:
        self._chains, self._generators, self._join, self._before = chains, generators, join, before
        feeds_tail = tail and tail.converts_in(after) and not any(chain.tail for chain in chains)
        self._tail = tail if feeds_tail else None
        self._ends_chain = feeds_tail or not after
        self.steps: Sequence[Geometric] = next(c.head.steps for c in chains if c.head)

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
        views, done = self._draw(sample, path, shape, rng, place)
        is_native = native.extension is not None and encoded.mode != "RGBA"

        def finish(was_done: bool) -> tuple[Any, int]:
            if not was_done:
                count_fallback("native decoding" if is_native else "fused decoding")
                image = encoded.decode()
                for view in views:
                    view.draft.fill(own_copy(apply_moves(image, view.draft.moves)))
            return self._joined(views), done

        drafts = [view.draft for view in views]
        return Plan(_jobs_for_jpeg(jpeg, drafts) if is_native else None, finish)

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        """For an image that the extension takes. The result is that of the steps one by one."""
        views, done = self._draw(sample, path, image.shape, rng, place)
        jobs = [view.draft.job_for_pixels(image) for view in views]

        def finish(was_done: bool) -> tuple[Any, int]:
            if not was_done:
                native.run(jobs)
            return self._joined(views), done

        return Plan(jobs, finish)

    def _draw(
        self, sample: Any, path: Path, shape: tuple[int, ...], rng: Rng, place: Place | None
    ) -> tuple[list[_View], int]:
        """The views, and how many steps the sample will have had."""
        sample = replace_at(sample, path, blank(*shape))
        # Without a place, collate does the tail better: on a GPU, or with one copy less.
        shared = self._tail if place and self._tail and self._tail.acts_on(sample, path) else None
        place = place if place and self._ends_chain else on_its_own
        views: list[_View] = []
        for chain, draws in zip(self._chains, self._generators(rng), strict=True):
            moves, done = chain.head.draw(shape[0], shape[1], draws) if chain.head else ([], 0)
            tail, own_place = chain.tail or shared, functools.partial(_of_view, place, len(views))
            next_tail = tail if done == chain.tail_start else None
            draft = Draft(sample, path, shape, moves, done, next_tail, own_place)
            views.append(_View(draft, chain, draws, tail))
        return views, self._before + 1 + len(shared or ())

    def _joined(self, views: list[_View]) -> Any:
        sample = decode_sample(views[0].draft.sample)
        return self._join(sample, [_finished(sample, *view) for view in views])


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


def _of_view(place: Place, view: int, kernel: Kernel, path: Path) -> Array:
    return place(kernel, (*path, view))


def _jobs_for_jpeg(jpeg: Jpeg, drafts: list[Draft]) -> list[native.Job]:
    """The decode, and then a job for each view."""
    found = [window_of(jpeg, draft.moves) for draft in drafts]
    windows = [window or whole_window(*jpeg.upright_size) for window, _ in found]
    cuts = [jpeg.locate(window) for window in windows]
    factor = min(cut.factor for cut in cuts)
    if any(cut.factor != factor for cut in cuts):
        cuts = [jpeg.locate(window, factor) for window in windows]
    tops, bottoms, lefts, rights = zip(*[cut.edges for cut in cuts], strict=True)
    y, x = min(tops), min(lefts)
    union = cuts[0]._replace(edges=(y, max(bottoms), x, max(rights)))
    jobs = [jpeg.job(union, drafts[0].shape[2], None)]
    for draft, window, (_, rest), cut in zip(drafts, windows, found, cuts, strict=True):
        top, bottom, left, right = cut.edges
        edges = top - y, bottom - y, left - x, right - x
        target, affine = draft.target(window, rest)
        target, filter = jpeg.orientation.stored(target), INTERPOLATIONS.index(cut.interpolation)
        jobs.append(native.Job(None, edges, cut.box, filter, target, affine))
    return jobs


def _finished(sample: Any, draft: Draft, chain: Chain, rng: Rng, tail: Tail | None) -> Any:
    """The sample after all of a view's steps."""
    image = own_copy(apply_moves(draft.result, draft.later)) if draft.later else draft.result
    sample = replace_at(sample, path := draft.path, image)
    if draft.done:
        height, width, _ = draft.shape
        sample = move_targets(sample, path, height, width, draft.moves, chain.steps[0])
    if draft.kernel is not None:
        return sample
    sample = chain.until_tail(sample, rng, draft.done)
    if tail is None:
        return sample
    kernel = tail.native_kernel(sample, path)
    if kernel is None or not native.takes(image := value_at(sample, path)):
        return reference(tail.steps, sample, None, True)
    row, box = draft.place(kernel, path), (0, 0, image.shape[0], image.shape[1])
    native.run([native.Job(image, None, box, 0, row.transpose(1, 2, 0), kernel.channel_affine)])
    return replace_at(sample, path, row)
