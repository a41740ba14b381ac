"""Which fields of JSON records are floats.

JSON has one kind of number, and many writers put 2 for 2.0 and null for NaN. Taken as they stand,
such a field would be int64 in one batch, float64 in the next, and a list in a third.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from aioloader.formats.records.records import Spans

Kinds = dict[str, Any]
"""For each field, one of the three below, or the `Kinds` of an object."""
_UNDECIDED, _FLOAT, _OTHER = "int or null", "float", "other"

_RECORDS_PARSED, _BYTES_PARSED = 64, 256 * 1024
_MOST_SEARCHED_BY_NAME = 16
_LARGEST_EXACT = 2**53
_A_FLOAT = rb"\s*(?:-?\d+[.eE]|NaN|-?Infinity)"
_PLAIN_NAME = re.compile(r"[\w .-]+", re.ASCII)  # which no writer escapes


class FloatSurvey:
    """Finds the `Kinds` of a file without parsing all of it.

    The first records give the fields. In the others, a search of the bytes finds those few that
    may hold a float in a field that has had only ints and nulls.
    """

    def __init__(self) -> None:
        self.kinds: Kinds = {}
        self._first = 0

    def add(
        self, spans: Spans, parse: Callable[[bytes], Any], chosen: Collection[str] | None
    ) -> None:
        """`chosen` are the only fields that matter, if not all do."""

        def parsed(rows: Any) -> Iterator[dict[str, Any]]:
            for record in spans.records(rows):
                try:
                    sample = parse(record)
                except (ValueError, RecursionError):  # reading the sample reports it
                    continue
                yield sample if chosen is None else {name: sample.get(name) for name in chosen}

        if spans.numbers[0] == 0:
            self._first = int(spans.offsets[0])
        early = (spans.numbers < _RECORDS_PARSED) & (spans.offsets < self._first + _BYTES_PARSED)
        for sample in parsed(np.flatnonzero(early)):
            self.kinds = merged(self.kinds, _kind_of(sample))
        if not early.all() and (names := set(_undecided(self.kinds))):
            for sample in parsed(_rows_that_may_hold_floats(spans, names)):
                _decide(self.kinds, sample)


def _kind_of(value: Any) -> Any:
    if type(value) is dict:
        return {name: _kind_of(part) for name, part in value.items()}
    if value is None or type(value) is int:
        return _UNDECIDED
    return _FLOAT if type(value) is float else _OTHER


def merged(kind: Any, other: Any) -> Any:
    """The kind of a field that holds both. It may change `kind`."""
    if type(kind) is type(other) is dict:
        for name, part in other.items():
            kind[name] = merged(kind.get(name, _UNDECIDED), part)
        return kind
    if kind == _UNDECIDED:
        return merged({}, other) if type(other) is dict else other
    return kind if other in (_UNDECIDED, kind) else _OTHER


def _undecided(kinds: Kinds) -> Iterator[str]:
    for name, kind in kinds.items():
        if type(kind) is dict:
            yield from _undecided(kind)
        elif kind == _UNDECIDED:
            yield name


def _rows_that_may_hold_floats(spans: Spans, names: set[str]) -> Any:
    if "value" in names and spans.data[spans.starts[0]] != ord("{"):  # bare numbers
        patterns = [rb"\d[.eE]|NaN|Infinity"]
    elif len(names) <= _MOST_SEARCHED_BY_NAME and all(map(_PLAIN_NAME.fullmatch, names)):
        # A search that starts with a fixed text is quick, and more so without the common quote.
        patterns = [re.escape(json.dumps(n)[1:].encode()) + rb"\s*:" + _A_FLOAT for n in names]
    else:
        patterns = [b":" + _A_FLOAT]
    bounds = int(spans.starts[0]), int(spans.stops[-1])
    hits = [
        hit.start() for one in patterns for hit in re.compile(one).finditer(spans.data, *bounds)
    ]
    return np.unique(spans.starts.searchsorted(hits, "right") - 1)


def _decide(kinds: Kinds, sample: dict[str, Any]) -> None:
    for name in kinds.keys() & sample.keys():
        kind, value = kinds[name], sample[name]
        if type(value) is float and kind == _UNDECIDED:
            kinds[name] = _FLOAT
        elif type(value) is type(kind) is dict:
            _decide(kind, value)


def only_floats(kinds: Kinds) -> Kinds:
    """The float fields, and the objects that have some."""
    inner = {n: only_floats(kind) if type(kind) is dict else kind for n, kind in kinds.items()}
    return {n: kind for n, kind in inner.items() if kind == _FLOAT or (kind and type(kind) is dict)}


def make_floats(sample: dict[str, Any], floats: Kinds, absent_too: bool = False) -> None:
    """In place, their ints become floats and their nulls NaN. So may those that are absent."""
    for name in floats if absent_too or len(floats) <= len(sample) else floats.keys() & sample:
        value = sample.get(name)
        if type(value) is float:
            continue
        if floats[name] != _FLOAT:
            if type(value) is dict:
                make_floats(value, floats[name])
        elif value is None and (absent_too or name in sample):
            sample[name] = math.nan
        elif type(value) is int and abs(value) <= _LARGEST_EXACT:
            sample[name] = float(value)
