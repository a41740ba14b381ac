"""Added noise."""

from typing import Any, Self

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Audio
from aioloader.transforms import checks
from aioloader.transforms.base import Transform
from aioloader.transforms.elementwise import as_numbers
from aioloader.transforms.fields import AUDIO


class AddNoise(Transform):
    """Make one with `gaussian`, `uniform` or `snr`. Floats keep their dtype, and integers become
    float32, so on images it goes after `ToTensor`."""

    _random = True
    _law: str

    def __init__(self, *given: Any, **named: Any) -> None:
        raise TypeError("write AddNoise.gaussian(mean, std), .uniform(low, high) or .snr(db)")

    @classmethod
    def _of(cls, law: str, **options: Any) -> Self:
        return cls.__new__(cls)._replace(_law=law, **options)

    @classmethod
    def gaussian(cls, mean: float = 0.0, std: float = 1.0) -> Self:
        """Normal noise, drawn anew for each value."""
        mean, std = arguments.finite("mean", mean), arguments.finite("std", std, minimum=0)
        return cls._of("gaussian", mean=mean, std=std)

    @classmethod
    def uniform(cls, low: float = 0.0, high: float = 1.0) -> Self:
        """Noise from `low` to `high`, drawn anew for each value."""
        low, high = checks.interval("the range of the noise", (low, high))
        return cls._of("uniform", low=low, high=high)

    @classmethod
    def snr(cls, db: float | tuple[float, float]) -> Self:
        """White noise on audio, `db` decibels below the clip's own power. A pair is a range."""
        decibels = checks.interval("db", db if checks.is_sequence(db) else (db, db), -300, 300)
        return cls._of("snr", db=decibels, _kind=AUDIO)

    @property
    def _name(self) -> str:
        return f"AddNoise.{self._law}"

    def _change(self, value: Any, rng: Any) -> Any:
        if isinstance(value, Audio):
            return Audio(self._change(value.samples, rng), value.sample_rate)
        array, dtype = as_numbers(value, self)
        noise = self._draw(array, np.float64 if dtype.itemsize > 4 else np.float32, rng)
        noise += array
        return noise.astype(dtype, copy=False)[()]

    def _draw(self, signal: Array, dtype: Any, rng: Any) -> Array:
        options = self._options()
        draw = rng.random if self._law == "uniform" else rng.standard_normal
        noise: Array = draw(signal.shape, dtype)
        if self._law == "snr":
            decibels = rng.uniform(*options["db"])
            noise *= (_energy(signal) / (_energy(noise) or 1)) ** 0.5 * 10 ** (-decibels / 20)
        elif self._law == "uniform":
            noise *= options["high"] - options["low"]
            noise += options["low"]
        else:
            noise *= options["std"]
            noise += options["mean"]
        return noise


def _energy(signal: Array) -> float:
    return float(np.square(signal, dtype=np.float64).sum())
