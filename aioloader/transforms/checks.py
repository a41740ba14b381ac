"""Checks of the arguments that several transforms share."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.codecs.resize import INTERPOLATIONS

_PILLOWS_FILTERS = dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")))


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def lengths(name: str, value: Any, counts: tuple[int, ...], minimum: int | None) -> tuple[int, ...]:
    values = value if is_sequence(value) else [value]
    if len(values) not in counts:
        allowed = " or ".join(map(str, counts))
        raise ValueError(f"{name} must hold {allowed} integers, not {value!r}")
    return tuple(arguments.integer(name, length, minimum) for length in values)


def size(value: Any, name: str = "size") -> tuple[int, int]:
    both = lengths(name, value, (1, 2), minimum=1)
    return both[0], both[-1]


def pair(name: str, value: Any) -> tuple[float, float]:
    if not is_sequence(value) or len(value) != 2:
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}")
    return arguments.number(name, value[0]), arguments.number(name, value[1])


def interval(
    name: str, value: Any, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    low, high = (arguments.finite(name, end) for end in pair(name, value))
    if low > high:
        raise ValueError(f"{name} must be (low, high), not {value!r}")
    if low < least or high > most:
        raise ValueError(f"{name} must lie between {least:g} and {most:g}, not {value!r}")
    return low, high


def bounds(name: str, value: Any) -> tuple[float, float]:
    """An interval above 0."""
    return interval(name, tuple(arguments.positive(name, end) for end in pair(name, value)))


def around(
    name: str, value: Any, middle: float, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    """An interval, or one number for how far it reaches either side of `middle`."""
    if not is_sequence(value):
        reach = arguments.finite(name, value, minimum=0)
        value = max(least, middle - reach), middle + reach
    return interval(name, value, least, most)


def interpolation(
    value: Any, antialias: bool | None = True, allowed: Collection[str] = INTERPOLATIONS
) -> str:
    """For torchvision too, an `antialias` of None means that Pillow's images are antialiased."""
    if antialias is not True and antialias is not None:
        raise ValueError(f"resizing is always antialiased, so antialias can't be {antialias!r}")
    if type(value) is int:
        value = _PILLOWS_FILTERS.get(value, value)
    name = str(getattr(value, "name", value)).lower()  # torchvision's and Pillow's enums
    name = "nearest" if name in ("nearest_exact", "nearest-exact") else name
    return arguments.choice("interpolation", name, allowed)


def padding(value: Any, minimum: int | None = 0) -> tuple[int, int, int, int]:
    left, top, right, bottom = (lengths("padding", value, (1, 2, 4), minimum) * 4)[:4]
    return left, top, right, bottom


def padding_mode(value: Any) -> str:
    mode: str = arguments.choice(
        "padding_mode", value, ("constant", "edge", "reflect", "symmetric")
    )
    return mode


def fill(value: Any, name: str = "fill") -> tuple[float, ...]:
    levels = value if is_sequence(value) and len(value) else [0 if value is None else value]
    return tuple(arguments.number(name, level) for level in levels)
