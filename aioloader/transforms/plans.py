"""What the heads of a chain share: the plan that they make, and an image that a job is to write."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.jpeg import Jpeg, Window
from aioloader.codecs.resize import INTERPOLATIONS, Box
from aioloader.sample import Array, Path, replace_at
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.moves import Crop, Move, leading_flips, leading_window
from aioloader.transforms.tail import Tail

Place: TypeAlias = Callable[[Kernel, Path], Array]
"""Gives the memory for one finished image, such as its row of the batch. No step may follow."""


def on_its_own(kernel: Kernel, path: Path) -> Array:
    image: Array = kernel.empty(1, np.empty)[0]
    return image


class Plan(NamedTuple):
    """What is left to do to a sample once its draws are made.

    `finish` is told whether `job`, or all of a list, was done. It gives the sample and how many
    steps it has had.
    """

    job: native.Job | list[native.Job] | None
    finish: Callable[[bool], tuple[Any, int]]


def attempt_jobs(plans: Sequence[Plan]) -> list[bool]:
    """Do the plans' jobs in one call. Gives what each plan's `finish` is to be told."""
    groups = [[plan.job] if isinstance(plan.job, native.Job) else plan.job or [] for plan in plans]
    outcomes = iter(native.attempt([job for group in groups for job in group]))
    return [[next(outcomes) for _ in group].count(True) == len(group) > 0 for group in groups]


@dataclass(slots=True)
class Draft:
    """The image at `path`, of this upright `shape`, with `moves` drawn for the first `done` steps.

    A job writes `result`, which then lacks the `later` moves. With a `kernel`, it lacks nothing.
    """

    sample: Any
    path: Path
    shape: tuple[int, ...]
    moves: Sequence[Move]
    done: int
    tail: Tail | None
    """Set if it comes right after the moves, and the job may do it too."""
    place: Place
    later: Sequence[Move] = ()
    result: Any = None
    kernel: Kernel | None = None

    def target(
        self, window: Window, rest: Sequence[Move]
    ) -> tuple[Array, native.ChannelAffine | None]:
        """Gives the draft its memory. A job writes to this view, which does the first flips."""
        down, across, self.later = leading_flips(rest)
        shape = window.height, window.width, self.shape[2]
        if self.tail is not None and not self.later:
            sample = replace_at(self.sample, self.path, blank(*shape))
            if kernel := self.tail.native_kernel(sample, self.path):
                self.result, self.kernel = self.place(kernel, self.path), kernel
                pixels, affine = self.result.transpose(1, 2, 0), kernel.channel_affine
                return pixels if down == across == 1 else pixels[::down, ::across], affine
        self.result = np.empty(shape, np.uint8)
        return self.result[::down, ::across], None

    def job_for_pixels(self, image: Array) -> native.Job:
        """For an image that the extension takes. The result is that of the steps one by one."""
        height, width, _ = self.shape
        window, rest = leading_window(self.moves, height, width, stop_at_scale=True)
        window = window or whole_window(height, width)
        top, left, rows, columns = map(int, window.source)
        return native.Job(
            image[top : top + rows, left : left + columns],
            None,
            (0, 0, rows, columns),
            INTERPOLATIONS.index(window.interpolation),
            *self.target(window, rest),
        )

    def fill(self, moved: Array) -> None:
        """In place of a job that failed, with the image after all of the moves."""
        if self.kernel is None:
            self.result, self.later = moved, ()
        else:  # so that the batch stays whole
            self.result[...] = self.kernel.stack([moved], np.empty)[0]


@functools.lru_cache(256)
def blank(*shape: int) -> Array:
    """Stands for an image that is yet to be made."""
    return np.broadcast_to(np.uint8(0), shape)


def whole_window(height: int, width: int) -> Window:
    return Window(Box(0, 0, height, width), Box(0, 0, height, width), height, width, "nearest")


def window_of(jpeg: Jpeg, moves: Sequence[Move]) -> tuple[Window | None, Sequence[Move]]:
    """What the decoder can do of the moves, and the moves left over."""
    window, rest = leading_window(moves, *jpeg.upright_size)
    if window is None or jpeg.can_resample(window):
        return window, rest
    crops = list(itertools.takewhile(lambda move: isinstance(move, Crop), moves))
    return leading_window(crops, *jpeg.upright_size)[0], moves[len(crops) :]
