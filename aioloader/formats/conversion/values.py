"""Conversions of one column. Each does a value, or a whole batch of them to the same effect."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from aioloader.datasets.blocks.rows import as_samples
from aioloader.formats.shared.columns import DTYPES
from aioloader.formats.shared.projection import listed
from aioloader.sample import Array

_TIME = np.dtype("datetime64[us]")
# The parsers of NumPy and Python take more, such as "now" and some counts of milliseconds.
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d|\d{8}(T|$)")
_FINER = re.compile(r"[.,]\d{6}0*[1-9]")
_NOT_PLAIN_ISO = re.compile(r"\0(?!\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?\0|\Z)")


class Step(Protocol):
    """A `ValueError` says what is wrong with a value."""

    def value(self, value: Any) -> Any: ...

    def column(self, values: Array | list[Any]) -> Array | list[Any]: ...


def is_missing(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return not value or value.isspace()
    return value is None or (isinstance(value, float | np.floating) and bool(value != value))


def as_text(value: Any) -> str:
    """Without what nobody can see: spaces around it, and how its accents are stored."""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text).strip()


def _stacked(values: list[Any]) -> Array | list[Any]:
    kinds = set(map(type, values))
    if len(kinds) == 1 and ((kind := kinds.pop()) in DTYPES or issubclass(kind, np.number)):
        with contextlib.suppress(OverflowError):
            return np.array(values, DTYPES.get(kind, kind))
    return values


class Fill(NamedTuple):
    """`filler` has the column's type. With `widens`, it is a fraction among integers."""

    filler: Any
    widens: bool = False

    @classmethod
    def like(cls, example: Any, filler: Any) -> "Fill | None":
        """None if it doesn't suit a column that holds `example`."""
        if example is None:
            return cls(filler)
        if isinstance(example, bytes) and isinstance(filler, str):  # as NumPy stores text
            return cls(filler.encode())
        if isinstance(example, str) or isinstance(filler, str):
            return cls(filler) if isinstance(example, str) == isinstance(filler, str) else None
        if isinstance(example, np.ndarray):
            return cls(filler) if example.dtype.kind == "f" else None
        if isinstance(example, bool | np.bool_):
            return cls(bool(filler)) if filler in (0, 1) else None
        if isinstance(example, int | np.integer) and not float(filler).is_integer():
            return cls(filler, widens=True)
        if isinstance(example, int | float | np.number):
            with contextlib.suppress(OverflowError):
                return cls(type(example)(filler))
        return None

    def value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.column(value)
        if is_missing(value):
            return self.filler
        return float(value) if self.widens and isinstance(value, int | np.integer) else value

    def column(self, values: Array | list[Any]) -> Array | list[Any]:
        if isinstance(values, list):
            return _stacked(list(map(self.value, values)))
        if values.dtype.kind == "f":
            return np.where(np.isnan(values), values.dtype.type(self.filler), values)
        return values.astype(np.float64) if self.widens else values


class Numbering(NamedTuple):
    """Classes as their places in a list. A missing value stays missing."""

    numbers: Mapping[Any, int]
    option: str

    @classmethod
    def of(cls, known: Sequence[Any], option: str) -> "Numbering":
        numbers = {value: number for number, value in enumerate(known)}
        return cls({as_text(v): n for v, n in numbers.items() if type(v) is str} | numbers, option)

    def value(self, value: Any) -> Any:
        if isinstance(value, list | np.ndarray):
            return list(map(self.value, value))
        if not isinstance(value, dict):
            # One file may hold "7" among words, and another only digits, which are then integers.
            for spelling in (value, as_text(value)):
                if spelling in self.numbers:
                    return self.numbers[spelling]
        if is_missing(value):
            return None
        raise ValueError(f"{value!r:.60} is not among the {self.option} {listed(self.numbers)}")

    def column(self, values: Array | list[Any]) -> Array | list[Any]:
        listed = values if isinstance(values, list) else values.tolist()
        try:
            return np.fromiter(map(self.numbers.__getitem__, listed), np.int64, len(listed))
        except (KeyError, TypeError):
            return _stacked(list(map(self.value, listed)))


class Dates(NamedTuple):
    """Times in microseconds, and in UTC if they have a zone. `form` is for `strptime`."""

    form: str | None

    def value(self, value: Any) -> np.datetime64:
        if is_missing(value):
            return np.datetime64("NaT", "us")
        time = value
        if isinstance(value, str) or (self.form and isinstance(value, int | np.integer)):
            time = self._parsed(str(value).strip())
        if isinstance(time, datetime.datetime) and time.tzinfo is not None:
            time = time.astimezone(datetime.UTC).replace(tzinfo=None)
        if not isinstance(time, datetime.date | np.datetime64):
            raise ValueError(self._misfit(value))
        made: np.datetime64 = np.datetime64(time).astype(_TIME)
        lost = isinstance(time, np.datetime64) and made != time and not np.isnat(time)
        if lost or getattr(time, "nanosecond", 0):
            raise ValueError(f"{value} doesn't fit in microseconds. Leave it out of dates=")
        return made

    def _parsed(self, text: str) -> datetime.datetime | None:
        with contextlib.suppress(ValueError):
            if self.form is not None:
                return datetime.datetime.strptime(text, self.form)
            if _ISO_START.match(text) and not _FINER.search(text):
                return datetime.datetime.fromisoformat(text)
        return None

    def _misfit(self, value: Any) -> str:
        if self.form is not None:
            return f'{value!r:.60} is no date of the form "{self.form}"'
        return (
            f"{value!r:.60} is no date such as 2024-01-31, to a microsecond at most. Give the "
            'column\'s format, as in dates={"day": "%d/%m/%Y"}'
        )

    def column(self, values: Array | list[Any]) -> Array:
        listed = as_samples(values)
        if self.form is None:
            with contextlib.suppress(TypeError, ValueError):
                if not _NOT_PLAIN_ISO.search("\0".join(["", *listed, ""])):
                    return np.array(listed, _TIME)
        return np.array(list(map(self.value, listed)), _TIME)
