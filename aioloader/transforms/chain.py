"""A sequence of steps, split once among the stages.

`reference` defines the result. The split only makes it faster: the leading crops and resizes
happen while a JPEG is decoded, no more of a clip is decoded than a leading trim keeps, and the
trailing element-wise steps happen in one pass over the batch.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aioloader.codecs import native
from aioloader.codecs.audio import EncodedAudio, decode_audio
from aioloader.codecs.decode import decode_sample, decoded_nbytes
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.user_errors import USER_ERRORS, as_failure
from aioloader.sample import Path, replace_at, value_at
from aioloader.transforms.arranging import KeepEncoded
from aioloader.transforms.audio import leading_trim
from aioloader.transforms.base import Combination, Rng, Transform
from aioloader.transforms.clip_head import leading_clip
from aioloader.transforms.elementwise import ToTensor
from aioloader.transforms.head import leading_head
from aioloader.transforms.layouts import looks_channels_first
from aioloader.transforms.owners import with_owners
from aioloader.transforms.plans import Place, Plan, attempt_jobs
from aioloader.transforms.tail import Kernels, finish_sample, trailing_tail
from aioloader.transforms.views import paths_of_views


def reference(steps: Sequence[Transform], sample: Any, rng: Rng, decoded: bool = False) -> Any:
    for step in steps:
        if step._decodes and not decoded:
            sample, decoded = decode_sample(sample), True
        sample = step._apply_alone(sample, rng)
        decoded = decoded and not step._may_encode
    return sample if decoded else decode_sample(sample)


class Progress(NamedTuple):
    """A decoded sample, and how many steps it has been through."""

    sample: Any
    rng: Rng
    done: int


class Chain:
    def __init__(self, steps: Sequence[Transform]) -> None:
        arranging, rest = _split_at_decoding(with_owners(steps))
        self.steps = steps = (*arranging, *rest)
        self._arranged = before = len(arranging)
        self.random = any(step._random for step in steps)
        self.channels_last = any(map(_asks_for_channels_last, steps))
        self.batched_end = max((n for n, step in enumerate(steps, 1) if step._batched), default=0)

        self.tail = trailing_tail(rest)
        self.tail_start = len(steps) - len(self.tail or ())

        # What is done while decoding depends on the first step, so at most one kind is set.
        self._trim = leading_trim(rest)
        self.head = leading_head(rest, before, self.tail)
        self.clips = leading_clip(rest, before, self.tail)
        if rest and isinstance(rest[0], Combination):
            self.head, self.clips = rest[0]._as_heads(before, rest[1:], self.tail)

    def __getstate__(self) -> dict[str, Any]:
        return {"steps": self.steps}  # other threads may be filling the tail's cache

    def __setstate__(self, state: dict[str, Any]) -> None:
        Chain.__init__(self, state["steps"])

    def decode_nbytes(self, sample: Any) -> int:
        """About how many bytes decoding a sample for these steps needs. It never raises."""
        if self.clips and (found := self.find_video(sample)):
            return self.clips.decode_nbytes(*found)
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

    def plan_decode(self, sample: Any, rng: Rng, place: Place | None = None) -> Plan:
        """How to decode the sample, with as many steps on the way as can be fused.

        Planning is all Python and decoding all native code. A chunk's plans are made together,
        because each decode would push the interpreter out of the CPU's caches. With `place`, the
        trailing steps may be among those fused.
        """
        if self.clips and (found := self.find_video(sample)):
            return self.clips.plan(*found, rng, place)
        head, trim = self.head, self._trim
        first = head.steps[0] if head else trim.first if trim else None
        sample, arranged, path = self._arrange(sample, first)
        value = None if path is None else value_at(sample, path)
        if trim and path is not None and isinstance(value, EncodedAudio):

            def decode_start(_: bool) -> tuple[Any, int]:
                clip = decode_audio(value, trim.frames_kept)
                return decode_sample(replace_at(sample, path, clip)), arranged

            return Plan(None, decode_start)
        if head and path is not None and isinstance(value, EncodedImage):
            if jpeg := value._header():
                return head.plan_jpeg(sample, path, value, jpeg, rng, place)
            count_fallback("fused decoding")
        return Plan(None, lambda _: (decode_sample(sample), arranged))

    def plan_head(self, sample: Any, rng: Rng, done: int, place: Place | None) -> Plan | None:
        """As `plan_decode`, for a decoded sample. None if there is nothing to fuse."""
        if (head := self.head) is None or done not in (0, self._arranged) or not native.extension:
            return None
        if paths_of_views(sample):  # from an earlier chain
            return None
        sample, _, path = self._arrange(sample, head.steps[0], done)
        image = None if path is None else value_at(sample, path)
        if path is None or not native.takes(image) or looks_channels_first(image.shape):
            return None
        return head.plan_pixels(sample, path, image, rng, place)

    def find_video(self, sample: Any) -> tuple[Any, Path] | None:
        """The arranged sample and the place of its encoded video, if a clip step comes first."""
        sample, _, path = self._arrange(sample, self.clips.step if self.clips else None)
        if path is None or not isinstance(value_at(sample, path), EncodedVideo):
            return None
        return sample, path

    def _arrange(
        self, sample: Any, first: Transform | None, arranged: int = 0
    ) -> tuple[Any, int, Path | None]:
        """The sample after the steps that need no decoding, their number, and `first`'s field."""
        try:
            for step in self.steps[arranged : self._arranged]:
                sample, arranged = step._apply(sample, None), arranged + 1
            return sample, arranged, None if first is None else first._find(sample)
        except (ValueError, TypeError):  # the step itself will report this
            return sample, arranged, None

    def advance(self, chunk: Sequence[Progress]) -> list[Any]:
        """Each sample after the last batched step, or the exception that stopped it."""
        samples = [entry.sample for entry in chunk]
        for number, step in enumerate(self.steps[: self.batched_end]):
            due = [
                place
                for place, entry in enumerate(chunk)
                if entry.done <= number and not isinstance(samples[place], Exception)
            ]
            if step._batched and not any(paths_of_views(samples[place]) for place in due):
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
        if done == len(self.steps):
            return sample, None
        if done < self.tail_start:
            sample = self.until_tail(sample, rng, done)
        kernels = self.tail.kernels_for(sample) if self.tail else None
        if self.tail and kernels is None:
            sample = reference(self.steps[self.tail_start :], sample, rng)
        return sample, kernels

    def run(self, sample: Any, rng: Rng, allocate: Allocate) -> Any:
        """Finish one sample as the pipeline would."""
        plan = self.plan_decode(sample, rng, lambda kernel, _: kernel.empty(1, allocate)[0])
        sample, done = plan.finish(*attempt_jobs([plan]))
        sample, kernels = self.transform(sample, rng, done)
        return finish_sample(sample, kernels, allocate) if kernels else sample


def _split_at_decoding(steps: Sequence[Transform]) -> tuple[list[Transform], list[Transform]]:
    """The first steps, which only arrange fields, and the others."""
    arranging = list(itertools.takewhile(lambda step: not step._decodes, steps))
    return arranging, [s for s in steps[len(arranging) :] if not isinstance(s, KeepEncoded)]


def _outcome(work: Callable[..., Any], *given: Any) -> Any:
    try:
        return work(*given)
    except USER_ERRORS as error:
        return as_failure(error)


def _asks_for_channels_last(step: Transform) -> bool:
    if isinstance(step, Combination):
        return any(map(_asks_for_channels_last, step.transforms))
    return isinstance(step, ToTensor) and step.channels_last
