"""Steps that choose a clip's frames from a video."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from aioloader import arguments
from aioloader.codecs.decode import decode_sample
from aioloader.codecs.limits import MAX_VIDEO_FRAMES
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.sample import Array, Indices, Path, Video, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import Kind, Test
from aioloader.transforms.following import named_mask
from aioloader.transforms.per_frame import choose_entries

VIDEO = Kind("video", ("video",), (Test(lambda value: isinstance(value, Video | EncodedVideo)),))
_ROUNDING = 0.00101
"""Matroska keeps times in whole milliseconds, so a frame may seem this many seconds late."""


class ClipStep(Transform):
    _kind = VIDEO

    def __init__(self, frames: int, fps: float | None) -> None:
        self.frames = arguments.integer("frames", frames, minimum=1)
        if self.frames > MAX_VIDEO_FRAMES:
            raise ValueError(f"frames must be at most {MAX_VIDEO_FRAMES:,}, not {frames}")
        self.fps = None if fps is None else arguments.positive("fps", arguments.finite("fps", fps))

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """Act on `field`. The field `mask` has an entry for each frame, and keeps the clip's."""
        return self._replace(_field=field, _mask=mask)

    def _may_change(self, sample: Any) -> set[Path]:
        return super()._may_change(sample) | set(filter(None, [named_mask(sample, self)]))

    def _choose(self, times: Array, rng: Any) -> Indices:
        """The numbers of the clip's frames, in a video whose frames have these times."""
        raise NotImplementedError

    def _run(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        if not isinstance(video := value_at(sample, path), EncodedVideo):
            return super()._run(sample, rng)
        index = video._index()
        chosen = self._choose(index.times, rng)
        sample = decode_sample(replace_at(sample, path, video._clip(chosen)))
        return choose_entries(sample, path, index.shape, chosen, self)

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        if not isinstance(value := value_at(sample, path), Video):
            raise TypeError(
                f"{self._name} takes an al.EncodedVideo or an al.Video, not {type(value).__name__}"
            )
        times = np.asarray(value.timestamps)
        if times.shape != (len(value),) or not len(value) or not (np.diff(times) >= 0).all():
            raise ValueError(
                f"{self._name} needs at least one frame, and a timestamp for each, in order. The "
                f"video has shape {tuple(value.shape)}, and its timestamps {times.shape}"
            )
        chosen = self._choose(times, rng)
        sample = replace_at(sample, path, Video(value.frames[chosen], times[chosen]))
        return choose_entries(sample, path, tuple(value.shape), chosen, self)

    def _shown_from(self, start: float, times: Array, fps: float) -> Indices:
        """The frames that are on the screen at each tick of `fps`."""
        ticks = start + np.arange(self.frames) / fps + _slack(fps)
        return np.searchsorted(times, ticks, "right") - 1


class RandomClip(ClipStep):
    """Take `frames` frames from a random start: every `stride`-th, or `fps` of them a second.

    A video that is too short is taken from its start, and its last frame is repeated.
    """

    _random = True

    def __init__(self, frames: int, stride: int = 1, *, fps: float | None = None) -> None:
        super().__init__(frames, fps)
        self.stride = arguments.integer("stride", stride, minimum=1)
        if fps is not None and stride != 1:
            raise ValueError("stride counts frames and fps counts time: pass only one of them")

    def _choose(self, times: Array, rng: Any) -> Indices:
        share, last = rng.random(), len(times) - 1
        if self.fps is None:
            stride = min(self.stride, len(times))
            start = int(share * max(1, len(times) - (self.frames - 1) * stride))
            return np.minimum(start + stride * np.arange(self.frames), last)
        latest = times[last] - (self.frames - 1) / self.fps + _slack(self.fps)
        start = int(share * np.searchsorted(times, latest, "right"))
        return self._shown_from(times[start], times, self.fps)


class UniformClip(ClipStep):
    """Take `frames` frames, evenly spread from the first to the last.

    With `fps`, take that many a second from the middle of the video. A video that is too short is
    taken from its start, and its last frame is repeated.
    """

    def __init__(self, frames: int, *, fps: float | None = None) -> None:
        super().__init__(frames, fps)

    def _choose(self, times: Array, rng: Any) -> Indices:
        last = len(times) - 1
        if self.fps is not None:
            spare = max(0, times[last] - times[0] - (self.frames - 1) / self.fps)
            start = np.searchsorted(times, times[0] + spare / 2 + _slack(self.fps), "right") - 1
            return self._shown_from(times[start], times, self.fps)
        if self.frames > last:
            return np.minimum(np.arange(self.frames), last)
        return np.linspace(0, last, self.frames).round().astype(np.int64)


def _slack(fps: float) -> float:
    return min(_ROUNDING, 0.25 / fps)
