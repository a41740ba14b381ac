"""JSON's values. The standard parser defines the result.

msgspec is several times as fast, and either gives the same value or refuses, as it does NaN,
`1e999`, a lone surrogate and a byte-order mark.
"""

import contextlib
import json
from typing import Any

import msgspec
import numpy as np

from aioloader.formats.json_structure import structure
from aioloader.formats.records.lines import CR, LF, decode
from aioloader.formats.records.records import Limits, Spans
from aioloader.sample import Array, Indices

_OPEN_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[{}"

_strict = msgspec.json.Decoder()


def parse_json(record: bytes, limits: Limits) -> Any:
    deepest = limits.depth
    # Finding a byte is far quicker than counting it.
    nests = len(record) > deepest and (_OPEN_LIST in record or record.rfind(_OPEN_OBJECT) > 0)
    if nests and record.count(_OPEN_LIST) + record.count(_OPEN_OBJECT) > deepest:
        check_depth(record, limits)
    try:
        return _strict.decode(record)
    except ValueError:
        return _parse_leniently(record)


def check_depth(record: bytes, limits: Limits) -> None:
    depths = structure(record, limits.depth).depths
    if len(depths) and depths[-1] > limits.depth:
        raise ValueError(limits.too_deep())


def _parse_leniently(record: bytes) -> Any:
    try:
        return json.loads(decode(record).removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno} of it, " * (error.lineno > 1) + f"column {error.colno}"
        raise ValueError(f"it is not valid JSON, or is cut short: {error.msg} ({where})") from None


def may_be_too_deep(spans: Spans, limits: Limits) -> Array:
    """For each record, supposing that it is valid."""
    long: Array = spans.stops - spans.starts > 2 * limits.depth
    if not long.any():
        return long
    folded = np.frombuffer(spans.data, np.uint8) | (_OPEN_LIST ^ _OPEN_OBJECT)
    opens = np.flatnonzero(np.equal(folded, _OPEN_OBJECT, out=folded.view(bool)))
    return opens.searchsorted(spans.stops) - opens.searchsorted(spans.starts) > limits.depth


def parse_many(spans: Spans, rows: Indices) -> list[Any]:
    """It raises if any fails, but doesn't check how deep they are."""
    if (lines := lines_of_objects(spans, rows)) is not None:
        with contextlib.suppress(ValueError):
            if len(values := _strict.decode_lines(lines)) == len(rows):
                return values
    records, values = spans.records(rows), []
    rest = iter(records)
    while len(values) < len(records):
        try:
            values.extend(map(_strict.decode, rest))
        except ValueError:  # `extend` keeps the values before it
            values.append(_parse_leniently(records[len(values)]))
    return values


def lines_of_objects(spans: Spans, rows: Indices) -> memoryview | None:
    """The records' bytes, if they are objects on consecutive lines, which one call can parse.

    Such a call lets a value run over a line's end, but none can hold `}`, a line feed and `{`. So
    each line has at least one, and the count of values shows whether any has two.
    """
    starts, stops = spans.starts[rows], spans.stops[rows]
    view, gaps = np.frombuffer(spans.data, np.uint8), starts[1:] - stops[:-1]
    if (
        ((gaps == 1) | (gaps == 2)).all()
        and (view[starts[1:] - 1] == LF).all()
        and (view[starts] == _OPEN_OBJECT).all()
        and (view[stops - 1] == _CLOSE_OBJECT).all()
        and np.isin(view[stops[:-1]], (CR, LF)).all()
    ):
        return memoryview(spans.data)[starts[0] : stops[-1]]
    return None
