"""The crops, resizes and flips that begin a chain, done in one pass with the decoding.

Where `ToTensor` and arithmetic follow directly, the same pass does those too.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.jpeg import Jpeg, Window
from aioloader.codecs.resize import INTERPOLATIONS, Box, own_copy
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Path, measure, replace_at
from aioloader.transforms.base import Rng
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import Crop, Flip, Mirror, Move, apply_moves, leading_window
from aioloader.transforms.tail import Tail

Place: TypeAlias = Callable[[Kernel, Path], Array]
"""Gives the memory for one finished image, such as its row of the batch."""


class Plan(NamedTuple):
    """What is left to do to a sample once its draws are made.

    `finish` is told whether `job`, or all of a list, was done. It gives the sample and how many
    steps it has had.
    """

    job: native.Job | list[native.Job] | None
    finish: Callable[[bool], tuple[Any, int]]


@dataclass(slots=True)
class _Draft:
    """A sample whose `moves` are drawn, for the first `done` steps.

    A job writes `result`, which then lacks the `later` moves. With a `kernel`, it lacks nothing.
    """

    sample: Any
    path: Path
    moves: Sequence[Move]
    done: int
    size: tuple[int, int]
    more_to_decode: int = False
    later: Sequence[Move] = ()
    result: Any = None
    kernel: Kernel | None = None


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
        moves, done = self._draw(height, width, rng)
        window, rest = _window_of(jpeg, moves)
        window = window or _whole(height, width)
        channels = len(encoded.mode) if encoded.mode else jpeg.channels
        sample = replace_at(sample, path, _blank(window.height, window.width, channels))
        draft, job = _Draft(sample, path, moves, done, (height, width), measure(sample)[1]), None
        if native.extension is not None and encoded.mode != "RGBA":
            target, affine = self._target(draft, rest, (*window[2:4], channels), place)
            job = jpeg.job(jpeg.locate(window), jpeg.orientation.stored(target), affine)
        return Plan(job, functools.partial(self._finish_jpeg, draft, encoded, jpeg))

    def _finish_jpeg(
        self, draft: _Draft, encoded: EncodedImage, jpeg: Jpeg, was_done: bool
    ) -> tuple[Any, int]:
        if not was_done:
            if draft.result is not None:
                count_fallback("native decoding")
            image = _decode_in_python(encoded, jpeg, draft.moves)
            if draft.kernel is None:
                draft.result, draft.later = self._kept(image), ()
            else:  # so that the batch stays whole
                draft.result[...] = draft.kernel.stack([image], np.empty)[0]
        return self._finished(draft)

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        """For an image that the extension takes. The result is that of the steps one by one."""
        height, width, channels = image.shape
        moves, done = self._draw(height, width, rng)
        window, rest = leading_window(moves, height, width, stop_at_scale=True)
        (top, left, rows, columns), _, height, width, filter = window or _whole(height, width)
        sample = replace_at(sample, path, _blank(height, width, channels))
        draft = _Draft(sample, path, moves, done, image.shape[:2])
        job = native.Job(
            image[int(top) : int(top + rows), int(left) : int(left + columns)],
            None,
            (0, 0, rows, columns),
            INTERPOLATIONS.index(filter),
            *self._target(draft, rest, (height, width, channels), place),
        )
        return Plan(job, functools.partial(self._finish_pixels, draft, job))

    def _finish_pixels(self, draft: _Draft, job: native.Job, was_done: bool) -> tuple[Any, int]:
        if not was_done:
            native.run([job])
        return self._finished(draft)

    def _draw(self, height: int, width: int, rng: Rng) -> tuple[list[Move], int]:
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

    def _target(
        self, draft: _Draft, rest: Sequence[Move], shape: tuple[int, ...], place: Place | None
    ) -> tuple[Array, native.ChannelAffine | None]:
        """Gives the draft its memory. A job writes to this view, which does the first flips."""
        down, across, draft.later = _leading_flips(rest)
        is_all = not draft.later and draft.done == len(self.steps) and not draft.more_to_decode
        tail = self._tail if is_all else None
        if place and tail and (kernel := tail.native_kernel(draft.sample, draft.path)):
            draft.result, draft.kernel = place(kernel, draft.path), kernel
            pixels, affine = draft.result.transpose(1, 2, 0), kernel.channel_affine
            return pixels if down == across == 1 else pixels[::down, ::across], affine
        draft.result = np.empty(shape, np.uint8)
        return draft.result[::down, ::across], None

    def _finished(self, draft: _Draft) -> tuple[Any, int]:
        image, done = draft.result, self._before + draft.done
        if draft.kernel is not None and self._tail is not None:
            done += len(self._tail)
        elif draft.later:
            image = self._kept(apply_moves(image, draft.later))
        sample = replace_at(draft.sample, draft.path, image)
        sample = decode_sample(sample) if draft.more_to_decode else sample
        if draft.done:
            sample = move_targets(sample, draft.path, *draft.size, draft.moves, self.steps[0])
        return sample, done

    def _kept(self, image: Array) -> Array:
        """ToTensor copies anyway, so a view will do, unless it would keep a whole photo alive."""
        fills_its_buffer = image.nbytes >= getattr(image.base, "nbytes", 0)
        return image if self._tail is not None and fills_its_buffer else own_copy(image)


def _window_of(jpeg: Jpeg, moves: Sequence[Move]) -> tuple[Window | None, Sequence[Move]]:
    window, rest = leading_window(moves, *jpeg.upright_size)
    if window is None or jpeg.can_resample(window):
        return window, rest
    crops = list(itertools.takewhile(lambda move: isinstance(move, Crop), moves))
    return leading_window(crops, *jpeg.upright_size)[0], moves[len(crops) :]


def _decode_in_python(encoded: EncodedImage, jpeg: Jpeg, moves: Sequence[Move]) -> Array:
    window, rest = _window_of(jpeg, moves)
    image = jpeg.decode_cut(encoded.mode, jpeg.locate(window)) if window else None
    if image is None:
        count_fallback("fused decoding")
        return apply_moves(encoded.decode(), moves)
    return apply_moves(image, rest)


@functools.lru_cache(256)
def _blank(*shape: int) -> Array:
    """Stands for an image that is yet to be made."""
    return np.broadcast_to(np.uint8(0), shape)


def _whole(height: int, width: int) -> Window:
    return Window(Box(0, 0, height, width), Box(0, 0, height, width), height, width, "nearest")


def _leading_flips(moves: Sequence[Move]) -> tuple[int, int, Sequence[Move]]:
    """The steps, 1 or -1, down and across that the first flips add up to, and the moves left."""
    down = across = 1
    for used, move in enumerate(moves):
        if type(move) is Mirror:
            across = -across
        elif type(move) is Flip:
            down = -down
        else:
            return down, across, moves[used:]
    return down, across, ()
