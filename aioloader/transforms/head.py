"""The crops, resizes and flips that begin a chain, done in one pass with the decoding.

Where `ToTensor` and arithmetic follow directly, the same pass does those too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import EncodedImage, decode_image
from aioloader.codecs.jpeg import Jpeg, Window
from aioloader.codecs.resize import INTERPOLATIONS, Box, own_copy
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Array, Path, measure, replace_at
from aioloader.transforms.base import Rng
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import Flip, Mirror, Move, apply_moves, leading_window
from aioloader.transforms.tail import Tail

Place: TypeAlias = Callable[[Kernel, Path], Array]
"""Gives the memory for one finished image, such as its row of the batch."""


class Plan(NamedTuple):
    """What is left to do to a sample once its draws are made.

    `finish` is told whether `job` was done, and gives the sample and how many steps it has had.
    """

    job: native.Job | None
    finish: Callable[[bool], tuple[Any, int]]


class _Destination(NamedTuple):
    """`result` goes into the sample, and `pixels` is the same memory as HWC."""

    result: Array
    pixels: Array
    kernel: Kernel | None = None
    affine: native.ChannelAffine | None = None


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
        window, rest = leading_window(moves, height, width)
        _, more_to_decode = measure(replace_at(sample, path, None))

        def with_image(image: Array, done: int) -> tuple[Any, int]:
            decoded = replace_at(sample, path, image)
            return decode_sample(decoded) if more_to_decode else decoded, self._before + done

        def in_python() -> Array:
            image = jpeg.decode_cut(encoded.mode, jpeg.locate(window)) if window else None
            if image is None:
                count_fallback("fused decoding")
                return apply_moves(decode_image(encoded), moves)
            return apply_moves(image, rest)

        if native.extension is None or encoded.mode == "RGBA":
            return Plan(None, lambda _: with_image(self._kept(in_python()), done))

        cut = jpeg.locate(window := window or _whole(height, width))
        channels = len(encoded.mode) if encoded.mode else jpeg.channels
        down, across, later = _leading_flips(rest)
        is_all = not later and done == len(self.steps) and not more_to_decode
        to = self._destination(sample, path, window, channels, place if is_all else None)
        target = jpeg.orientation.stored(to.pixels[::down, ::across])

        def finish(was_done: bool) -> tuple[Any, int]:
            if was_done:
                return with_image(*self._after(to, later, done))
            count_fallback("native decoding")
            if to.kernel is None:
                return with_image(self._kept(in_python()), done)
            to.result[...] = to.kernel.stack([in_python()], np.empty)[0]  # so the batch stays whole
            return with_image(*self._after(to, later, done))

        return Plan(jpeg.job(cut, target, to.affine), finish)

    def plan_pixels(
        self, sample: Any, path: Path, image: Array, rng: Rng, place: Place | None
    ) -> Plan:
        """For an image that the extension takes. The result is that of the steps one by one."""
        height, width, channels = image.shape
        moves, done = self._draw(height, width, rng)
        window, rest = leading_window(moves, height, width, stop_at_scale=True)
        (top, left, rows, columns), *_ = window = window or _whole(height, width)
        down, across, later = _leading_flips(rest)
        is_all = not later and done == len(self.steps)
        to = self._destination(sample, path, window, channels, place if is_all else None)
        job = native.Job(
            image[int(top) : int(top + rows), int(left) : int(left + columns)],
            None,
            (0, 0, rows, columns),
            INTERPOLATIONS.index(window.interpolation),
            to.pixels[::down, ::across],
            to.affine,
        )

        def finish(was_done: bool) -> tuple[Any, int]:
            if not was_done:
                native.run([job])
            result, steps = self._after(to, later, done)
            return replace_at(sample, path, result), self._before + steps

        return Plan(job, finish)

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

    def _destination(
        self, sample: Any, path: Path, window: Window, channels: int, place: Place | None
    ) -> _Destination:
        shape = window.height, window.width, channels
        if place is not None and self._tail is not None:
            kernels = self._tail.kernels_for(replace_at(sample, path, _blank(shape))) or {}
            if len(kernels) == 1 and (kernel := kernels.get(path)) and kernel.channel_affine:
                result = place(kernel, path)
                return _Destination(
                    result, result.transpose(1, 2, 0), kernel, kernel.channel_affine
                )
        pixels = np.empty(shape, np.uint8)
        return _Destination(pixels, pixels)

    def _after(self, to: _Destination, later: Sequence[Move], done: int) -> tuple[Array, int]:
        if to.kernel is not None and self._tail is not None:
            return to.result, done + len(self._tail)
        return self._kept(apply_moves(to.result, later)) if later else to.result, done

    def _kept(self, image: Array) -> Array:
        """ToTensor copies anyway, so a view will do, unless it would keep a whole photo alive."""
        fills_its_buffer = image.nbytes >= getattr(image.base, "nbytes", 0)
        return image if self._tail is not None and fills_its_buffer else own_copy(image)


@functools.lru_cache(256)
def _blank(shape: tuple[int, int, int]) -> Array:
    """Stands for an image that is yet to be decoded."""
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
