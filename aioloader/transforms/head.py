"""The crops, resizes and flips that begin a chain, done in one pass with the decoding.

Where `ToTensor` and arithmetic follow directly, the same pass does those too.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.jpeg import Jpeg
from aioloader.codecs.resize import own_copy
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Path, measure, replace_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.moves import Move, apply_moves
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


class Head:
    """`before` steps come before these. `tail` is set if it is all that comes after them."""

    def __init__(self, steps: Sequence[Geometric], before: int, tail: Tail | None) -> None:
        self.steps, self._before, self._tail = steps, before, tail

    def plan_jpeg(
        self,
        sample: Any,
        path: Path,
        encoded: EncodedImage,
        jpeg: Jpeg,
        rng: Rng,
        place: Place | None,
    ) -> Plan:
        height, width = jpeg.upright_size
        channels = len(encoded.mode) if encoded.mode else jpeg.channels
        sample = replace_at(sample, path, blank(1, 1, 1))
        more_to_decode, job = measure(sample)[1], None
        place = None if more_to_decode else place
        draft = self._draft(sample, path, (height, width, channels), rng, place)
        if native.extension is not None and encoded.mode != "RGBA":
            window, rest = window_of(jpeg, draft.moves)
            window = window or whole_window(height, width)
            target, affine = draft.target(window, rest)
            job = jpeg.job(jpeg.locate(window), jpeg.orientation.stored(target), affine)
        return Plan(job, functools.partial(self._finish_jpeg, draft, encoded, jpeg, more_to_decode))

    def _finish_jpeg(
        self, draft: Draft, encoded: EncodedImage, jpeg: Jpeg, more_to_decode: int, was_done: bool
    ) -> tuple[Any, int]:
        if not was_done:
            if draft.result is not None:
                count_fallback("native decoding")
            draft.fill(self._kept(_decode_in_python(encoded, jpeg, draft.moves)))
        if more_to_decode:
            draft.sample = decode_sample(draft.sample)
        return self._finished(draft)

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        """For an image that the extension takes. The result is that of the steps one by one."""
        draft = self._draft(sample, path, image.shape, rng, place)
        job = draft.job_for_pixels(image)
        return Plan(job, functools.partial(self._finish_pixels, draft, job))

    def _finish_pixels(self, draft: Draft, job: native.Job, was_done: bool) -> tuple[Any, int]:
        if not was_done:
            native.run([job])
        return self._finished(draft)

    def draw(self, height: int, width: int, rng: Rng) -> tuple[list[Move], int]:
        moves: list[Move] = []
        for done, step in enumerate(self.steps):
            try:
                drawn = step._draw(height, width, rng)
            except ValueError:  # raised before any draw, and again by the step itself
                return moves, done
            for move in drawn:
                height, width = move.size_after(height, width)
            moves += drawn
        return moves, len(self.steps)

    def _draft(
        self, sample: Any, path: Path, shape: tuple[int, ...], rng: Rng, place: Place | None
    ) -> Draft:
        moves, done = self.draw(shape[0], shape[1], rng)
        tail = self._tail if place and done == len(self.steps) else None
        return Draft(sample, path, shape, moves, done, tail, place or on_its_own)

    def _finished(self, draft: Draft) -> tuple[Any, int]:
        image, done = draft.result, self._before + draft.done
        if draft.kernel is not None and self._tail is not None:
            done += len(self._tail)
        elif draft.later:
            image = self._kept(apply_moves(image, draft.later))
        sample = replace_at(draft.sample, draft.path, image)
        if draft.done:
            height, width, _ = draft.shape
            sample = move_targets(sample, draft.path, height, width, draft.moves, self.steps[0])
        return sample, done

    def _kept(self, image: Array) -> Array:
        """ToTensor copies anyway, so a view will do, unless it would keep a whole photo alive."""
        fills_its_buffer = image.nbytes >= getattr(image.base, "nbytes", 0)
        return image if self._tail is not None and fills_its_buffer else own_copy(image)


def leading_geometric(steps: Sequence[Transform]) -> list[Geometric]:
    """The first steps, as far as they only move the pixels of one field."""
    geometric = itertools.takewhile(lambda step: _joins(step, steps[0]), steps)
    return [step for step in geometric if isinstance(step, Geometric)]


def leading_head(steps: Sequence[Transform], before: int, tail: Tail | None) -> Head | None:
    """The head of these steps, if they begin with geometric ones. `tail` is what they end with."""
    if not (geometric := leading_geometric(steps)):
        return None
    after = steps[len(geometric) :]
    feeds_tail = tail and tail.converts_in(after) and after[0]._field == steps[0]._field
    return Head(geometric, before, tail if feeds_tail else None)


def _joins(step: Transform, first: Transform) -> bool:
    return isinstance(step, Geometric) and step._mask is None and step._field == first._field


def _decode_in_python(encoded: EncodedImage, jpeg: Jpeg, moves: Sequence[Move]) -> Array:
    window, rest = window_of(jpeg, moves)
    image = jpeg.decode_cut(encoded.mode, jpeg.locate(window)) if window else None
    if image is None:
        count_fallback("fused decoding")
        return apply_moves(encoded.decode(), moves)
    return apply_moves(image, rest)
