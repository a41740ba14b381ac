"""A clip step that begins a chain, and the geometric steps after it, done while decoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader.codecs.decode import decode_sample, decoded_nbytes
from aioloader.codecs.limits import check_video_size
from aioloader.codecs.video.encoded import EncodedVideo, LazyVideo, decoder_nbytes
from aioloader.codecs.video.frames import decode_frames
from aioloader.codecs.video.index import VideoIndex
from aioloader.sample import Indices, Path, Video, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.clips import ClipStep
from aioloader.transforms.head import Place, Plan


class ClipHead:
    """`before` steps come before these."""

    def __init__(self, step: ClipStep, before: int) -> None:
        self.step, self._before = step, before

    def draw(self, index: VideoIndex, rng: Rng) -> Indices:
        """The clip's frames. This is the first draw that the chain makes from `rng`."""
        return self.step._choose(index.times, rng)

    def decode_nbytes(self, sample: Any, path: Path) -> int:
        try:
            index = value_at(sample, path)._index()
        except Exception:  # decoding reports it
            return 0
        clip = 3 * self.step.frames * index.height * index.width
        return clip + decoder_nbytes(index) + decoded_nbytes(replace_at(sample, path, None))

    def plan(self, sample: Any, path: Path, rng: Rng, place: Place | None) -> Plan:
        return Plan(None, lambda _: self._decode(sample, path, rng, place))

    def _decode(self, sample: Any, path: Path, rng: Rng, place: Place | None) -> tuple[Any, int]:
        video: EncodedVideo = value_at(sample, path)
        index = video._index()
        chosen = video.chosen if isinstance(video, LazyVideo) else None
        chosen = self.draw(index, rng) if chosen is None else chosen
        check_video_size(len(chosen), index.height, index.width)
        frames = np.empty((len(chosen), index.height, index.width, 3), np.uint8)
        decode_frames(video._source(), index, chosen, frames.__setitem__)
        clip = Video(frames, index.times[chosen])
        return decode_sample(replace_at(sample, path, clip)), self._before + 1


def leading_clip(steps: Sequence[Transform], before: int) -> ClipHead | None:
    return ClipHead(steps[0], before) if steps and isinstance(steps[0], ClipStep) else None
