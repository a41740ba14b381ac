"""A sequence of steps, split once among the stages.

`reference` defines the result. The split only makes it faster: the leading crops and resizes
happen while a JPEG is decoded, and the trailing element-wise steps in one pass over the batch.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from aioloader.codecs.decode import decode_sample
from aioloader.codecs.image import decode_image, open_jpeg
from aioloader.codecs.resize import own_copy
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, EncodedImage, measure, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.elementwise import Elementwise, ToTensor
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.moves import Move, apply_moves, leading_window
from aioloader.transforms.tail import Kernels, Tail, finish_sample


def reference(steps: Sequence[Transform], sample: Any, rng: Rng) -> Any:
    for step in steps:
        sample = step._apply(decode_sample(sample), rng)
    return decode_sample(sample)


class Chain:
    def __init__(self, steps: Sequence[Transform]) -> None:
        self.steps = tuple(steps)
        self.random = any(step._random for step in steps)
        head = itertools.takewhile(lambda step: _joins_head(step, steps[0]), steps)
        self._head = [step for step in head if isinstance(step, Geometric)]
        tail = itertools.takewhile(lambda step: isinstance(step, Elementwise), reversed(steps))
        trailing = [step for step in tail if isinstance(step, Elementwise)][::-1]
        self.tail = Tail(trailing) if trailing else None
        self.tail_start = len(steps) - len(trailing)
        self._head_feeds_to_tensor = (
            bool(trailing)
            and len(self._head) == self.tail_start
            and isinstance(trailing[0], ToTensor)
            and trailing[0]._field == steps[0]._field
        )

    def plan_decode(self, sample: Any, rng: Rng) -> Callable[[], tuple[Any, int]]:
        """A function that gives the decoded sample, and how many steps were done on the way.

        Planning is all Python and decoding all native code. A chunk's plans are made together,
        because each decode would push the interpreter out of the CPU's caches.
        """
        try:
            path = self._head[0]._find(sample) if self._head else None
        except ValueError:  # the step itself will report this
            path = None
        encoded = None if path is None else value_at(sample, path)
        jpeg = open_jpeg(encoded) if isinstance(encoded, EncodedImage) else None
        if path is None or encoded is None or jpeg is None:
            return lambda: (decode_sample(sample), 0)

        moves, done = self._draw_head(*jpeg.upright_size, rng)
        window, rest = leading_window(moves, *jpeg.upright_size)
        cut = jpeg.locate(window) if window else None
        _, more_to_decode = measure(replace_at(sample, path, None))

        def decode() -> tuple[Any, int]:
            image = jpeg.decode_cut(encoded.mode, cut) if cut else None
            if image is None:
                image = apply_moves(decode_image(encoded), moves)
            else:
                image = apply_moves(image, rest)
            # ToTensor copies anyway, so a view will do, unless it would keep a whole photo alive.
            if not (self._head_feeds_to_tensor and _fills_its_buffer(image)):
                image = own_copy(image)
            decoded = replace_at(sample, path, image)
            return decode_sample(decoded) if more_to_decode else decoded, done

        return decode

    def _draw_head(self, height: int, width: int, rng: Rng) -> tuple[list[Move], int]:
        moves: list[Move] = []
        for done, step in enumerate(self._head):
            try:
                drawn = step._draw(height, width, rng)
            except ValueError:  # raised before any draw, and again by the step itself
                return moves, done
            for move in drawn:
                height, width = move.size_after(height, width)
            moves += drawn
        return moves, len(self._head)

    def transform(self, sample: Any, rng: Rng, done: int) -> tuple[Any, Kernels | None]:
        """Do the steps from `done` on, but for those that the returned kernels will do."""
        if done < self.tail_start:
            sample = reference(self.steps[done : self.tail_start], sample, rng)
        kernels = self.tail.kernels_for(sample) if self.tail else None
        if self.tail and kernels is None:
            sample = reference(self.steps[self.tail_start :], sample, rng)
        return sample, kernels

    def run(self, sample: Any, rng: Rng, allocate: Allocate) -> Any:
        """Finish one sample as the pipeline would."""
        sample, done = self.plan_decode(sample, rng)()
        sample, kernels = self.transform(sample, rng, done)
        return finish_sample(sample, kernels, allocate) if kernels else sample


def _joins_head(step: Transform, first: Transform) -> bool:
    return isinstance(step, Geometric) and step._mask is None and step._field == first._field


def _fills_its_buffer(image: Array) -> bool:
    return bool(image.nbytes >= getattr(image.base, "nbytes", 0))
