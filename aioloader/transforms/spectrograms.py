"""Log-mel features, and masks on them."""

import functools
import math
from typing import Any, Literal

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, is_array_like
from aioloader.transforms.audio import samples_of
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import AUDIO, SPECTROGRAM

_FLOOR = np.float32(1e-10)
_WHISPER_DECADES = 8
# Few enough that they stay in the cache, and that BLAS starts no threads beside our own.
_FRAMES_AT_ONCE = 128
# Slaney's mel scale is linear up to 1 kHz, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


class LogMel(Transform):
    """Replace a clip by its float32 features, as mels x frames. At 16 kHz they are Whisper's.

    There is a frame for each whole `hop_length`. Several channels add a leading axis. `scale` is
    "whisper", "db" for decibels of power, or "log" for its natural logarithm.
    """

    _kind = AUDIO

    def __init__(
        self,
        n_mels: int = 80,
        n_fft: int = 400,
        hop_length: int = 160,
        f_min: float = 0.0,
        f_max: float | None = None,
        scale: Literal["whisper", "db", "log"] = "whisper",
    ) -> None:
        self.n_mels = arguments.integer("n_mels", n_mels, minimum=1)
        self.n_fft = arguments.integer("n_fft", n_fft, minimum=2)
        self.hop_length = arguments.integer("hop_length", hop_length, minimum=1)
        self.f_min = arguments.finite("f_min", f_min, minimum=0)
        self.f_max = None if f_max is None else arguments.finite("f_max", f_max)
        if self.f_max is not None and self.f_max <= self.f_min:
            raise ValueError(f"f_max must be above f_min, but they are {f_max!r} and {f_min!r}")
        if self.n_mels > self.n_fft // 2 + 1:
            raise ValueError(f"n_fft={n_fft} gives too few frequencies for n_mels={n_mels}")
        self.scale = arguments.choice("scale", scale, ("whisper", "db", "log"))

    def _change(self, value: Any, rng: Rng) -> Any:
        samples, nyquist = samples_of(value, self), value.sample_rate / 2
        f_max = self.f_max or nyquist
        if not self.f_min < f_max <= nyquist:
            raise ValueError(
                f"a clip at {value.sample_rate} Hz has nothing above {nyquist:g} Hz, and LogMel "
                "asks for more: put Resample before it"
            )
        filters = _mel_filters(value.sample_rate, self.n_fft, self.n_mels, self.f_min, f_max)
        power = np.empty(
            (len(samples), self.n_mels, samples.shape[1] // self.hop_length), np.float32
        )
        if power.size:
            for channel, mels in zip(samples, power, strict=True):
                self._fill(mels, channel, filters)
            self._compress(power)
        return power[0] if len(power) == 1 else power

    def _fill(self, mels: Array, channel: Array, filters: Array) -> None:
        half, window, step = self.n_fft // 2, _hann(self.n_fft), channel.itemsize
        if len(channel) > half:  # `np.pad` takes as long as a short clip's transform
            padded = np.concatenate([channel[half:0:-1], channel, channel[-2 : -half - 2 : -1]])
        else:
            padded = np.pad(channel, half, "reflect")
        shape, strides = (mels.shape[1], self.n_fft), (self.hop_length * step, step)
        frames: Array = np.ndarray(shape, np.float32, padded, strides=strides)
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            some = slice(start, start + _FRAMES_AT_ONCE)
            parts = np.fft.rfft(frames[some] * window).view(np.float32)
            parts *= parts
            np.matmul(filters, (parts[:, ::2] + parts[:, 1::2]).T, out=mels[:, some])

    def _compress(self, power: Array) -> None:
        floor = _FLOOR
        if self.scale == "whisper":
            floor = max(floor, power.max() * np.float32(10.0**-_WHISPER_DECADES))
        np.log(np.maximum(power, floor, out=power), out=power)
        if self.scale == "whisper":
            power *= 1 / (4 * math.log(10))
            power += 1
        elif self.scale == "db":
            power *= 10 / math.log(10)


@functools.lru_cache(16)
def _hann(length: int) -> Array:
    return np.hanning(length + 1)[:-1].astype(np.float32)


@functools.lru_cache(16)
def _mel_filters(rate: int, n_fft: int, n_mels: int, f_min: float, f_max: float) -> Array:
    """Triangles of equal area, as mels x frequencies."""

    def to_mels(hertz: float) -> float:
        if hertz < _KNEE_HERTZ:
            return hertz * _KNEE_MELS / _KNEE_HERTZ
        return _KNEE_MELS + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP

    mels = np.linspace(to_mels(f_min), to_mels(f_max), n_mels + 2)[:, None]
    above_knee = np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    slopes = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak))
    filters: Array = (slopes.clip(min=0) * 2 / (right - left)).astype(np.float32)
    return filters


class SpecAugment(Transform):
    """Blank out bands of frequencies and stretches of time (Park and others, 2019).

    Each mask is up to its width wide, and one in time at most `time_share` of the clip. They are
    filled with `value`, or with the spectrogram's mean.
    """

    _kind, _random = SPECTROGRAM, True

    def __init__(
        self,
        freq_masks: int = 2,
        freq_width: int = 27,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 0.2,
        value: float | None = None,
    ) -> None:
        self.freq_masks = arguments.integer("freq_masks", freq_masks, minimum=0)
        self.freq_width = arguments.integer("freq_width", freq_width, minimum=0)
        self.time_masks = arguments.integer("time_masks", time_masks, minimum=0)
        self.time_width = arguments.integer("time_width", time_width, minimum=0)
        self.time_share = arguments.fraction("time_share", time_share)
        self.value = None if value is None else arguments.finite("value", value)

    def _change(self, value: Any, rng: Any) -> Any:
        if not is_array_like(value) or np.ndim(value) not in (2, 3):
            raise TypeError("SpecAugment needs an array of mels x frames: put LogMel before it")
        masked = np.array(value)
        if not masked.size:
            return masked
        level = masked.mean() if self.value is None else self.value
        longest = min(self.time_width, int(self.time_share * masked.shape[-1]))
        for lines, count, widest in (
            (masked.swapaxes(-1, -2), self.freq_masks, min(self.freq_width, masked.shape[-2])),
            (masked, self.time_masks, longest),
        ):
            for size, place in rng.random((count, 2)).tolist():
                width = int(size * (widest + 1))
                start = int(place * (lines.shape[-1] - width + 1))
                lines[..., start : start + width] = level
        return masked
