"""Flat lines of JSON as columns by Arrow's reader, which needs no GIL, where it is installed.

It is never left to guess a type, and whatever it refuses or may read differently goes to the
other parser.
"""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from aioloader.formats.json_parsing import lines_of_objects
from aioloader.formats.records.floats import LARGEST_EXACT
from aioloader.formats.records.records import Spans
from aioloader.formats.shared.arrow import arrow_if_worth_it, owned_by_arrow
from aioloader.sample import Array, Indices

_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def flat_types(line: bytes) -> dict[str, type]:
    """Of the fields of an object of numbers and text. Empty for any other line."""
    try:
        types = {name: type(v) for name, v in msgspec.json.decode(line, type=dict).items()}
    except (ValueError, RecursionError):
        return {}
    return types if set(types.values()) <= _TYPES.keys() else {}


def read_arrow_lines(
    spans: Spans, rows: Indices, types: dict[str, type], floats: Collection[str]
) -> dict[str, Array | list[Any]] | None:
    """None unless each line has just these fields, in any order. `floats` may hold ints."""
    types = {n: float if kind is int and n in floats else kind for n, kind in types.items()}
    if not types or any(kind is float and n not in floats for n, kind in types.items()):
        return None
    data = lines_of_objects(spans, rows)
    if data is None or (pa := arrow_if_worth_it(len(data))) is None:
        return None
    schema = pa.schema([(name, _TYPES[kind]) for name, kind in types.items()])
    try:
        table = pa.json.read_json(
            pa.BufferReader(owned_by_arrow(data)),
            pa.json.ReadOptions(use_threads=False, block_size=len(data) + 2),
            pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        # A null may stand for a key that is absent.
        if table.num_rows != len(rows) or any(column.null_count for column in table.columns):
            return None
        columns = {
            name: column.to_pylist() if types[name] is str else column.to_numpy().copy()
            for name, column in zip(types, table.columns, strict=True)
        }
    except (ValueError, pa.ArrowException):
        return None
    return columns if all(_are_plain(columns[n]) for n in types if types[n] is float) else None


def _are_plain(floats: Any) -> bool:
    """Arrow also takes `Inf`, rounds a long integer, and keeps the sign of `-0`."""
    return bool((abs(floats) < LARGEST_EXACT).all() and not np.signbit(floats[floats == 0]).any())
