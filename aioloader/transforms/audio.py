"""Changes to sound as a waveform."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader import arguments
from aioloader.codecs.resample import frames_needed, resample
from aioloader.sample import Array, Audio
from aioloader.transforms import checks
from aioloader.transforms.base import Transform
from aioloader.transforms.fields import AUDIO

_MOST_CHANNELS = 255


def samples_of(value: Any, transform: Transform) -> Array:
    """As float32 channels x frames."""
    name = type(transform).__name__
    if not isinstance(value, Audio):
        raise TypeError(
            f"{name} needs al.Audio(samples, sample_rate), not {type(value).__name__}. It goes "
            "before LogMel"
        )
    samples = np.asarray(value.samples)
    samples = samples[None] if samples.ndim == 1 else samples
    if samples.ndim != 2 or not 0 < len(samples) <= _MOST_CHANNELS or samples.dtype.kind != "f":
        raise ValueError(
            f"{name} needs float samples as channels x frames, not {samples.dtype} {samples.shape}"
        )
    if not value.sample_rate > 0:
        raise ValueError(f"{name} needs a sample_rate above 0, not {value.sample_rate}")
    return samples.astype(np.float32, copy=False)


class _OnWaveform(Transform):
    _kind = AUDIO

    def _change(self, value: Any, rng: Any) -> Any:
        samples = samples_of(value, self)
        return Audio(self._change_samples(samples, value.sample_rate, rng), value.sample_rate)

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        raise NotImplementedError


class Resample(Transform):
    """To `rate` frames a second, by soxr at its high quality. Channels stay apart."""

    _kind = AUDIO

    def __init__(self, rate: int) -> None:
        self.rate = arguments.integer("rate", rate, minimum=1)

    def _change(self, value: Any, rng: Any) -> Any:
        return Audio(resample(samples_of(value, self), value.sample_rate, self.rate), self.rate)


class ToMono(_OnWaveform):
    """The mean of the channels, as one channel."""

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        mono: Array = samples.mean(axis=0, keepdims=True) if len(samples) > 1 else samples.copy()
        return mono


class PadOrTrim(_OnWaveform):
    """Cut the end, or add silence there, so that the clip lasts `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = arguments.positive("seconds", arguments.finite("seconds", seconds))

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        fitted = np.zeros((len(samples), round(self.seconds * rate)), np.float32)
        fitted[:, : samples.shape[1]] = samples[:, : fitted.shape[1]]
        return fitted


class RandomGain(_OnWaveform):
    """Louder or quieter, by decibels from `min_db` to `max_db`. Nothing is clipped."""

    _random = True

    def __init__(self, min_db: float = -6.0, max_db: float = 6.0) -> None:
        self.min_db, self.max_db = checks.interval("the gain", (min_db, max_db), -300, 300)

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        return samples * np.float32(10 ** (rng.uniform(self.min_db, self.max_db) / 20))


class TimeShift(_OnWaveform):
    """Later or earlier by up to `seconds`, or by a range of them, at the same length.

    Silence moves in or, with `wrap`, what fell off the other end.
    """

    _random = True

    def __init__(self, seconds: float | tuple[float, float] = 0.1, wrap: bool = False) -> None:
        self.seconds = checks.around("seconds", seconds, 0)
        self.wrap = arguments.flag("wrap", wrap)

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        delay = round(rng.uniform(*self.seconds) * rate)
        shifted = np.roll(samples, delay, axis=1)
        if not self.wrap:
            shifted[:, slice(delay) if delay >= 0 else slice(delay, None)] = 0
        return shifted


class SpeedPerturb(_OnWaveform):
    """Play at one of the speeds `factors`, which changes length and pitch together."""

    _random = True

    def __init__(self, factors: float | Sequence[float] = (0.9, 1.0, 1.1)) -> None:
        self.factors = checks.fill(factors, "factors")
        checks.interval("factors", (min(self.factors), max(self.factors)), 0.01, 100)

    def _change_samples(self, samples: Array, rate: int, rng: Any) -> Array:
        return resample(samples, rate * self.factors[rng.integers(len(self.factors))], rate)


class Trim(NamedTuple):
    """Leading steps that end in a `PadOrTrim`, and so need only the start of a clip."""

    first: Transform
    rates: tuple[int, ...]
    seconds: float

    def frames_kept(self, rate: int) -> int:
        rates = (rate, *self.rates)
        frames = round(self.seconds * rates[-1])
        for old_rate, new_rate in reversed(list(itertools.pairwise(rates))):
            frames = frames_needed(frames, old_rate, new_rate)
        return frames


def leading_trim(steps: Sequence[Transform]) -> Trim | None:
    rates: list[int] = []
    for step in itertools.takewhile(lambda step: step._field == steps[0]._field, steps):
        if type(step) is PadOrTrim:
            return Trim(steps[0], tuple(rates), step.seconds)
        if type(step) is Resample:
            rates.append(step.rate)
        elif type(step) not in (ToMono, RandomGain):  # these treat each frame alone
            break
    return None
