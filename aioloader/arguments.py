"""Checks that turn a bad argument into an error that names it."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any, TypeVar

T = TypeVar("T")

_BYTE_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    whole = operator.index(value)
    if minimum is not None and whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {whole}")
    return whole


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not nan")
    return float(value)


def finite(name: str, value: Any, minimum: float = -math.inf) -> float:
    if math.isinf(number(name, value)):
        raise ValueError(f"{name} must be finite, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum:g}, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not 0 <= number(name, value) <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: T, allowed: Collection[object]) -> T:
    if value not in tuple(allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def optional(check: Callable[..., T], name: str, value: Any, *limits: Any) -> T | None:
    return None if value is None else check(name, value, *limits)


def is_async(function: Any) -> bool:
    """An object with an `async def __call__` too."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def byte_size(name: str, value: Any) -> int:
    """A count of bytes, given as an integer or as text such as "512MB" or "1.5GiB"."""
    if isinstance(value, str):
        match = _BYTE_SIZE.fullmatch(value)
        if match is None:
            raise ValueError(f'{name} must be a size such as "512MB" or "1GiB", not {value!r}')
        amount, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        value = int(float(amount) * (1024 if binary else 1000) ** power)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return integer(name, value, minimum=1)


def position(index: Any, length: int) -> int:
    """An index into `length` samples, with negative ones counted from the end."""
    index = integer("an index", index)
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of range for a dataset of length {length}")
    return int(index + length if index < 0 else index)
