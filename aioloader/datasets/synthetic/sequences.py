"""Synthetic text, sound and time series."""

import math
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.datasets.base import Dataset
from aioloader.datasets.synthetic.dataset import Synthetic, amounts, counts
from aioloader.sample import Audio
from aioloader.transforms import checks

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_COMMON_WORDS, _TOPIC_WORDS, _TOPIC_SHARE = 200, 10, 0.3
_LOWEST_PITCH, _HIGHEST_PITCH = 1 / 64, 1 / 8  # of the sample rate


def _range(name: str, value: Any) -> tuple[float, float]:
    return checks.bounds(name, value if checks.is_sequence(value) else (value, value))


def _word(number: int) -> str:
    rest, syllable = divmod(number, len(_SYLLABLES))
    return (_word(rest - 1) if rest else "") + _SYLLABLES[syllable]


def _document(rng: Any, words: tuple[int, int], num_classes: int) -> dict[str, Any]:
    label, count = int(rng.integers(num_classes)), int(rng.integers(words[0], words[1] + 1))
    kinds, picks = rng.random((2, count))
    kinds[kinds.argmin()] = 0  # however short, it has a word on its topic
    common = (_COMMON_WORDS**picks).astype(int) - 1  # by Zipf's law
    topical = _COMMON_WORDS + label * _TOPIC_WORDS + (picks * _TOPIC_WORDS).astype(int)
    chosen = np.where(kinds < _TOPIC_SHARE, topical, common).tolist()
    return {"text": " ".join(map(_word, chosen)), "label": label}


def text(
    n: int, words: int | tuple[int, int] = (8, 32), num_classes: int = 4, seed: int = 0
) -> Dataset:
    """`{"text", "label"}`: made-up words, some of which belong to the class. A pair is a range."""
    words = checks.size(words, "words")
    _range("words", words)
    return Synthetic("text", _document, n, seed, words=words, **counts(num_classes=num_classes))


def _tone(
    rng: Any, seconds: tuple[float, float], sample_rate: int, num_classes: int, noise: float
) -> dict[str, Any]:
    label, frames = int(rng.integers(num_classes)), round(rng.uniform(*seconds) * sample_rate)
    note = (label + rng.uniform(0.4, 0.6)) / num_classes
    pitch = _LOWEST_PITCH * (_HIGHEST_PITCH / _LOWEST_PITCH) ** note
    phases = (2 * math.pi * ((pitch * np.arange(frames) + rng.random()) % 1)).astype(np.float32)
    samples = (np.sin(phases) + 0.3 * np.sin(2 * phases)) * rng.uniform(0.2, 0.5)
    samples += noise * rng.standard_normal(frames, np.float32)
    return {"audio": Audio(samples.clip(-1, 1)[None], sample_rate), "label": label}


def audio(
    n: int,
    seconds: float | tuple[float, float] = 1.0,
    sample_rate: int = 16_000,
    num_classes: int = 10,
    noise: float = 0.05,
    seed: int = 0,
) -> Dataset:
    """`{"audio", "label"}`: a mono tone in noise, whose pitch tells the class."""
    options = counts(sample_rate=sample_rate, num_classes=num_classes) | amounts(noise=noise)
    return Synthetic("audio", _tone, n, seed, seconds=_range("seconds", seconds), **options)


def _series(
    rng: Any, length: int, horizon: int, trend: float, season: float, noise: float, period: float
) -> dict[str, Any]:
    steps = np.arange(length + horizon)
    slope, height, phase = rng.uniform((-1, 0.5, 0), (1, 1.5, 2 * math.pi))
    values = trend * slope * steps / length
    values += season * height * np.sin(2 * math.pi * steps / period + phase)
    values = (values + noise * rng.standard_normal(len(steps))).astype(np.float32)
    return {"features": values[:length], "label": values[length:]}


def time_series(
    n: int,
    length: int = 96,
    horizon: int = 1,
    trend: float = 1.0,
    season: float = 1.0,
    noise: float = 0.1,
    period: float = 24,
    seed: int = 0,
) -> Dataset:
    """`{"features", "label"}`: `length` steps, and the `horizon` steps that follow.

    Each is a line that moves by up to `trend`, a wave of `period` steps and a height of about
    `season`, and noise.
    """
    options = counts(length=length, horizon=horizon) | amounts(
        trend=trend, season=season, noise=noise
    )
    period = arguments.positive("period", period)
    return Synthetic("time_series", _series, n, seed, period=period, **options)
