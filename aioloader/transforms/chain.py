"""A sequence of steps, split once among the stages.

`reference` defines the result. The split only makes it faster: the leading crops and resizes
happen while a JPEG is decoded, no more of a clip is decoded than a leading trim keeps, and the
trailing element-wise steps happen in one pass over the batch.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aioloader.codecs.audio import EncodedAudio, decode_audio
from aioloader.codecs.decode import decode_sample, decoded_nbytes
from aioloader.codecs.image import EncodedImage, decode_image, open_jpeg
from aioloader.codecs.resize import own_copy
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.user_errors import USER_ERRORS, as_failure
from aioloader.sample import Array, Path, measure, replace_at, value_at
from aioloader.transforms.arranging import KeepEncoded
from aioloader.transforms.audio import leading_trim
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.elementwise import Elementwise, ToTensor
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.moves import Move, apply_moves, leading_window
from aioloader.transforms.tail import Kernels, Tail, finish_sample


def reference(steps: Sequence[Transform], sample: Any, rng: Rng, decoded: bool = False) -> Any:
    for step in steps:
        if step._decodes and not decoded:
            sample, decoded = decode_sample(sample), True
        sample = step._apply(sample, rng)
        decoded = decoded and not step._may_encode
    return sample if decoded else decode_sample(sample)


class Progress(NamedTuple):
    """A decoded sample, and how many steps it has been through."""

    sample: Any
    rng: Rng
    done: int


class Chain:
    def __init__(self, steps: Sequence[Transform]) -> None:
        self._arranged = len(list(itertools.takewhile(lambda step: not step._decodes, steps)))
        rest = [step for step in steps[self._arranged :] if not isinstance(step, KeepEncoded)]
        self.steps = steps = (*steps[: self._arranged], *rest)
        self.random = any(step._random for step in steps)
        self.batched_end = max((n for n, step in enumerate(steps, 1) if step._batched), default=0)
        head = itertools.takewhile(lambda step: _joins_head(step, rest[0]), rest)
        self._head = [step for step in head if isinstance(step, Geometric)]
        self._trim = leading_trim(rest)
        tail = itertools.takewhile(_joins_tail, reversed(steps))
        trailing = [step for step in tail if isinstance(step, Elementwise)][::-1]
        self.tail = Tail(trailing) if trailing else None
        self.tail_start = len(steps) - len(trailing)
        self._head_feeds_to_tensor = (
            bool(trailing)
            and self._arranged + len(self._head) == self.tail_start
            and isinstance(trailing[0], ToTensor)
            and trailing[0]._field == rest[0]._field
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"steps": self.steps}  # other threads may be filling the tail's cache

    def __setstate__(self, state: dict[str, Any]) -> None:
        Chain.__init__(self, state["steps"])

    def decode_nbytes(self, sample: Any) -> int:
        """About how many bytes decoding a sample for these steps needs. It never raises."""
        if self._trim is None:
            return decoded_nbytes(sample)
        try:
            sample, _, path = self._arrange(sample, self._trim.first)
            if path is None:
                return decoded_nbytes(sample)
            clip = decoded_nbytes(value_at(sample, path), self._trim.frames_kept)
            return clip + decoded_nbytes(replace_at(sample, path, None))
        except Exception:
            return 0

    def plan_decode(self, sample: Any, rng: Rng) -> Callable[[], tuple[Any, int]]:
        """A function that gives the decoded sample, and how many steps were done on the way.

        Planning is all Python and decoding all native code. A chunk's plans are made together,
        because each decode would push the interpreter out of the CPU's caches.
        """
        first = self._head[0] if self._head else self._trim.first if self._trim else None
        if first is None and not self._arranged:
            return lambda: (decode_sample(sample), 0)
        sample, arranged, path = self._arrange(sample, first)
        encoded = None if path is None else value_at(sample, path)
        if self._trim and path is not None and isinstance(encoded, EncodedAudio):
            kept = self._trim.frames_kept
            return lambda: (
                decode_sample(replace_at(sample, path, decode_audio(encoded, kept))),
                arranged,
            )
        jpeg = open_jpeg(encoded) if self._head and isinstance(encoded, EncodedImage) else None
        if path is None or encoded is None or jpeg is None:
            if self._head and encoded is not None:
                count_fallback("fused decoding")
            return lambda: (decode_sample(sample), arranged)

        moves, done = self._draw_head(*jpeg.upright_size, rng)
        window, rest = leading_window(moves, *jpeg.upright_size)
        cut = jpeg.locate(window) if window else None
        _, more_to_decode = measure(replace_at(sample, path, None))

        def decode() -> tuple[Any, int]:
            image = jpeg.decode_cut(encoded.mode, cut) if cut else None
            if image is None:
                count_fallback("fused decoding")
                image = apply_moves(decode_image(encoded), moves)
            else:
                image = apply_moves(image, rest)
            # ToTensor copies anyway, so a view will do, unless it would keep a whole photo alive.
            if not (self._head_feeds_to_tensor and _fills_its_buffer(image)):
                image = own_copy(image)
            decoded = replace_at(sample, path, image)
            return decode_sample(decoded) if more_to_decode else decoded, arranged + done

        return decode

    def _arrange(self, sample: Any, first: Transform | None) -> tuple[Any, int, Path | None]:
        """The sample after the steps that need no decoding, their number, and `first`'s field."""
        arranged = 0
        try:
            for step in self.steps[: self._arranged]:
                sample, arranged = step._apply(sample, None), arranged + 1
            return sample, arranged, None if first is None else first._find(sample)
        except (ValueError, TypeError):  # the step itself will report this
            return sample, arranged, None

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

    def advance(self, chunk: Sequence[Progress]) -> list[Any]:
        """Each sample after the last batched step, or the exception that stopped it."""
        samples = [entry.sample for entry in chunk]
        for number, step in enumerate(self.steps[: self.batched_end]):
            due = [
                place
                for place, entry in enumerate(chunk)
                if entry.done <= number and not isinstance(samples[place], Exception)
            ]
            if step._batched:
                with contextlib.suppress(*USER_ERRORS):  # alone, it lands on the right sample
                    changed = step._apply_all([samples[place] for place in due])
                    for place, sample in zip(due, changed, strict=True):
                        samples[place] = sample
                    continue
                count_fallback("batched steps", len(due))
            for place in due:
                samples[place] = _outcome(reference, [step], samples[place], chunk[place].rng, True)
        return samples

    def until_tail(self, sample: Any, rng: Rng, done: int) -> Any:
        return reference(self.steps[done : self.tail_start], sample, rng, True)

    def transform(self, sample: Any, rng: Rng, done: int) -> tuple[Any, Kernels | None]:
        """Do the steps from `done` on, but for those that the returned kernels will do."""
        if done < self.tail_start:
            sample = self.until_tail(sample, rng, done)
        kernels = self.tail.kernels_for(sample) if self.tail else None
        if self.tail and kernels is None:
            sample = reference(self.steps[self.tail_start :], sample, rng)
        return sample, kernels

    def run(self, sample: Any, rng: Rng, allocate: Allocate) -> Any:
        """Finish one sample as the pipeline would."""
        sample, done = self.plan_decode(sample, rng)()
        sample, kernels = self.transform(sample, rng, done)
        return finish_sample(sample, kernels, allocate) if kernels else sample


def _outcome(work: Callable[..., Any], *given: Any) -> Any:
    try:
        return work(*given)
    except USER_ERRORS as error:
        return as_failure(error)


def _joins_tail(step: Transform) -> bool:
    return isinstance(step, Elementwise) and step._fuses


def _joins_head(step: Transform, first: Transform) -> bool:
    return isinstance(step, Geometric) and step._mask is None and step._field == first._field


def _fills_its_buffer(image: Array) -> bool:
    return bool(image.nbytes >= getattr(image.base, "nbytes", 0))
