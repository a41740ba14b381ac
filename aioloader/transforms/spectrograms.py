"""Log-mel features, and masks on them."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Indices, is_array_like, replace_at, value_at
from aioloader.transforms.audio import samples_of
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import AUDIO, SPECTROGRAM

_FLOOR = np.float32(1e-10)
_WHISPER_DECADES = 8
# BLAS rounds a row by its place in the matrix. With each clip in whole tiles of its own, the result
# doesn't depend on the other clips, and no product is large enough to start BLAS's threads.
_TILE = 8
_FRAMES_AT_ONCE = 48 * _TILE
# Slaney's mel scale is linear up to 1 kHz, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


class LogMel(Transform):
    """Replace a clip by its float32 features, as mels x frames. At 16 kHz they are Whisper's.

    There is a frame for each whole `hop_length`. Several channels add a leading axis. `scale` is
    "whisper", "db" for decibels of power, or "log" for its natural logarithm.
    """

    _kind, _batched = AUDIO, True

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

    def _apply(self, sample: Any, rng: Rng) -> Any:
        return self._apply_all([sample])[0]

    def _apply_all(self, samples: Sequence[Any]) -> list[Any]:
        paths = list(map(self._find, samples))
        clips = list(map(value_at, samples, paths))
        waves = [samples_of(clip, self) for clip in clips]
        results = list(samples)
        for rate in {clip.sample_rate for clip in clips}:
            places = [place for place, clip in enumerate(clips) if clip.sample_rate == rate]
            features = self._features([waves[place] for place in places], rate)
            for place, mels in zip(places, features, strict=True):
                results[place] = replace_at(samples[place], paths[place], mels)
        return results

    def _features(self, waves: list[Array], rate: int) -> Iterator[Array]:
        """NumPy's cost for each call is most of a short clip's, so all clips share their calls."""
        f_max = self.f_max or rate / 2
        if not self.f_min < f_max <= rate / 2:
            raise ValueError(
                f"a clip at {rate} Hz has nothing above {rate / 2:g} Hz, and LogMel asks for more: "
                "put Resample before it"
            )
        counts = [wave.shape[1] // self.hop_length for wave in waves]
        channels = [row for wave, count in zip(waves, counts, strict=True) if count for row in wave]
        rows = [len(wave) * _in_tiles(count) for wave, count in zip(waves, counts, strict=True)]
        levels = np.empty((sum(rows), self.n_mels), np.float32)
        if channels:
            filters = _mel_filters(rate, self.n_fft, self.n_mels, self.f_min, f_max)
            self._fill(levels, *self._frames(channels), filters)
            self._compress(levels, np.array([count for count in rows if count]))
        for wave, count, stop in zip(waves, counts, itertools.accumulate(rows), strict=True):
            own = levels[stop - len(wave) * _in_tiles(count) : stop]
            if len(wave) == 1:  # unlike NumPy's copy, this one keeps the GIL
                yield np.ndarray((self.n_mels, count), "f4", bytearray(own[:count].data), order="F")
            else:
                yield own.reshape(len(wave), _in_tiles(count), self.n_mels)[:, :count].mT.copy()

    def _frames(self, channels: list[Array]) -> tuple[Array, Indices]:
        """Every window over the channels, end to end, and those that are frames. A channel's last
        frame is repeated to fill its last tile."""
        half, pieces = self.n_fft // 2, list[Any]()
        for channel in channels:
            if len(channel) > half:
                before, after = channel[half:0:-1], channel[-2 : -half - 2 : -1]
                pieces += before.tobytes(), channel.tobytes(), after.tobytes()
            else:
                pieces.append(np.pad(channel, half, "reflect").tobytes())
        joined = np.frombuffer(b"".join(pieces), np.float32)  # NumPy would drop the GIL for each
        lengths = np.array([len(channel) for channel in channels])
        counts, padded = lengths // self.hop_length, lengths + 2 * half
        rows = _in_tiles(counts)
        numbers = np.arange(rows.sum()) - (rows.cumsum() - rows).repeat(rows)
        offsets = np.minimum(numbers, (counts - 1).repeat(rows)) * self.hop_length
        shape = len(joined) - self.n_fft + 1, self.n_fft
        windows: Array = np.ndarray(shape, np.float32, joined, strides=joined.strides * 2)
        return windows, (padded.cumsum() - padded).repeat(rows) + offsets

    def _fill(self, levels: Array, windows: Array, starts: Indices, filters: Array) -> None:
        for first in range(0, len(starts), _FRAMES_AT_ONCE):
            some = slice(first, first + _FRAMES_AT_ONCE)
            frames = windows[starts[some]]
            frames *= _hann(self.n_fft)
            # Without a norm NumPy works in float64. The filters undo it.
            parts = np.fft.rfft(frames, norm="forward").view(np.float32).ravel()
            parts *= parts
            power = (parts[::2] + parts[1::2]).reshape(-1, _TILE, len(filters))
            np.matmul(power, filters, out=levels[some].reshape(-1, _TILE, self.n_mels))

    def _compress(self, levels: Array, rows: Indices) -> None:
        """`rows` counts each clip's."""
        floors = np.full(len(rows), _FLOOR)
        if self.scale == "whisper":
            peaks = np.maximum.reduceat(levels.ravel(), (rows.cumsum() - rows) * self.n_mels)
            floors = np.maximum(floors, peaks * np.float32(10.0**-_WHISPER_DECADES))
        np.log(np.maximum(levels, floors.repeat(rows)[:, None], out=levels), out=levels)
        if self.scale == "whisper":
            levels *= 1 / (4 * math.log(10))
            levels += 1
        elif self.scale == "db":
            levels *= 10 / math.log(10)


def _in_tiles(frames: Any) -> Any:
    return frames + -frames % _TILE


@functools.lru_cache(16)
def _hann(length: int) -> Array:
    return np.hanning(length + 1)[:-1].astype(np.float32)


@functools.lru_cache(16)
def _mel_filters(rate: int, n_fft: int, n_mels: int, f_min: float, f_max: float) -> Array:
    """Triangles of equal area, as frequencies x mels, times the square of `n_fft`."""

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
    return np.ascontiguousarray((slopes.clip(min=0) * 2 / (right - left)).T * n_fft**2, np.float32)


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
