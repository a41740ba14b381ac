"""The same cells and values from Arrow's reader, many times as fast, where it is installed.

It is never left to guess a type, and whatever it refuses or counts differently goes to the
standard reader.
"""

import codecs
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aioloader.formats.csv.cells import Cells
from aioloader.formats.csv.column_types import Reading
from aioloader.formats.csv.dialect import Dialect
from aioloader.formats.csv.spellings import Spelling
from aioloader.formats.records.records import Spans
from aioloader.formats.shared.arrow import (
    arrow_if_worth_it,
    as_column,
    installed_arrow,
    owned_by_arrow,
)
from aioloader.formats.shared.columns import Column

_FEWEST_SEARCHED = 4000  # cells, below which `re` is done before Arrow has compiled its pattern
_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def worth_arrow(spans: Spans) -> bool:
    return arrow_if_worth_it(len(spans.data)) is not None


class ArrowCells(NamedTuple):
    table: Any

    def all_match(self, pattern: str, columns: Iterable[int]) -> bool:
        """One search over the cells joined, since each call compiles its pattern anew."""
        pa = installed_arrow()
        cells = pa.concat_arrays([chunk for n in columns for chunk in self.table[str(n)].chunks])
        if len(cells) < _FEWEST_SEARCHED:
            return Cells([cells.to_pylist()], {}).all_match(pattern, [0])
        whole = pa.ListArray.from_arrays(pa.array([0, len(cells)], pa.int32()), cells)
        joined = pa.compute.binary_join(whole, "\0")
        found = pa.compute.match_substring_regex(joined, rf"\A{pattern}(?:\x00{pattern})*\z")
        return bool(found[0].as_py())


def read_arrow_cells(
    spans: Spans, dialect: Dialect, width: int, columns: Iterable[int]
) -> ArrowCells | None:
    table = _read(spans, dialect, width, dict.fromkeys(columns, str), ())
    return None if table is None else ArrowCells(table)


def read_arrow_columns(
    spans: Spans,
    dialect: Dialect,
    width: int,
    readings: Mapping[int, Reading],
    missing: Sequence[str],
) -> dict[int, Column] | None:
    """None if a cell doesn't fit. Arrow would take `007` for 7, so those that aren't verified are
    read as text, and tested before they are converted."""
    if not all(reading.spelling.plain for reading in readings.values()):
        return None
    kinds = {
        n: spelling.kind if verified else str for n, (spelling, verified, _) in readings.items()
    }
    if (table := _read(spans, dialect, width, kinds, missing)) is None:
        return None
    untested: dict[Spelling, list[int]] = {}
    for column, (spelling, verified, _) in readings.items():
        if not verified:
            untested.setdefault(spelling, []).append(column)
    cells, columns = ArrowCells(table), {}
    try:
        if not all(
            cells.all_match(s.cell_pattern(missing), alike) for s, alike in untested.items()
        ):
            return None
        for column, (spelling, verified, _) in readings.items():
            values = table[str(column)]
            if not verified:
                values = _converted(values, spelling.kind, missing)
            elif spelling.kind is str and missing:
                values = _with_nulls(values, missing)
            columns[column] = as_column(values, "")
    except installed_arrow().ArrowException:  # such as `+7` for a declared int
        return None
    return columns


def _converted(texts: Any, kind: type, missing: Sequence[str]) -> Any:
    pa = installed_arrow()
    if not missing:
        with contextlib.suppress(pa.ArrowInvalid):  # for a cell that is empty or padded
            return texts.cast(_TYPES[kind])
    return _with_nulls(pa.compute.ascii_trim(texts, " "), ["", *missing]).cast(_TYPES[kind])


def _with_nulls(texts: Any, words: Sequence[str]) -> Any:
    pa = installed_arrow()
    return pa.compute.if_else(pa.compute.is_in(texts, pa.array(words)), None, texts)


def _read(
    spans: Spans, dialect: Dialect, width: int, kinds: Mapping[int, type], missing: Sequence[str]
) -> Any:
    if not worth_arrow(spans) or dialect.spaced:
        return None
    gaps = spans.starts[1:] - spans.stops[:-1]
    if ((gaps > 0) & (gaps <= 2)).all():  # nothing but line ends fits there
        data = spans.data[spans.starts[0] : spans.stops[-1]]
    else:
        data = b"\n".join(spans.records())
    # It would take " -1" for a number, where "-1" stands for none.
    if data.startswith(codecs.BOM_UTF8) or 0 in data or any(_is_padded(w, data) for w in missing):
        return None
    pa = installed_arrow()
    try:
        if not data.isascii():
            data.decode()
        table = pa.csv.read_csv(
            pa.BufferReader(owned_by_arrow(data)),
            pa.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=[*map(str, range(width))]
            ),
            pa.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quotechar or False,
                newlines_in_values=True,
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(column): _TYPES[kind] for column, kind in kinds.items()},
                include_columns=[*map(str, kinds)],
                null_values=["", *missing],
            ),
        )
    except (ValueError, pa.ArrowException):
        return None
    return table if table.num_rows == len(spans.starts) else None


def _is_padded(word: str, data: bytes) -> bool:
    return f" {word}".encode() in data or f"{word} ".encode() in data
