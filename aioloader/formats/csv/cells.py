"""Rows as cells, and cells as values, by the standard reader. This defines the result."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.formats.csv.dialect import Dialect, csv_error
from aioloader.formats.csv.spellings import Spelling, compiled
from aioloader.formats.records.lines import decode
from aioloader.formats.shared.columns import DTYPES, Column, Objects, Values


class Cells(NamedTuple):
    columns: Sequence[Sequence[str]]
    problems: dict[int, str]
    """By row. Such a row's cells are empty."""

    def all_match(self, pattern: str, columns: Iterable[int]) -> bool:
        return all(_all_match(pattern, self.columns[column]) for column in columns)

    def example(self, column: int, pattern: str) -> tuple[int, str] | None:
        """The first cell that doesn't match, with its row."""
        matches = compiled(pattern).fullmatch
        return next(
            (found for found in enumerate(self.columns[column]) if not matches(found[1])), None
        )


def _all_match(pattern: str, cells: Sequence[str]) -> bool:
    """By one search for a cell that doesn't, which is several times as fast as a call for each."""
    joined = "\0".join(["", *cells, ""])
    misfit = compiled(rf"\0(?!{pattern}\0|\Z)")
    return misfit.search(joined) is None and joined.count("\0") == len(cells) + 1


def read_cells(records: Sequence[bytes], dialect: Dialect, width: int) -> Cells:
    """Into one flat list: keeping a list for each row would set the garbage collector running."""
    cells: list[str] = []
    problems: dict[int, str] = {}
    with contextlib.suppress(ValueError, csv_error()):
        for row in dialect.reader(map(bytes.decode, records)):
            if len(row) != width:
                break
            cells += row
    for number in range(len(cells) // width, len(records)):
        try:
            cells += read_row(records[number], dialect, width)
        except (ValueError, csv_error()) as error:
            problems[number] = str(error)
            cells += [""] * width
    return Cells([cells[column::width] for column in range(width)], problems)


def read_row(record: bytes, dialect: Dialect, width: int) -> list[str]:
    cells: list[str] = next(dialect.reader([decode(record)]), [])
    if len(cells) < width or "".join(cells[width:]).strip():
        short = "it is cut short or a note, or " * (len(cells) < width)
        raise ValueError(
            f"it has {len(cells)} cells, where the header has {width}. Either {short}a cell lacks "
            "quotes, or the file needs header= or delimiter="
        )
    return cells[:width]


def convert(
    cells: Sequence[str], spelling: Spelling, missing: Sequence[str], verified: bool
) -> tuple[Column, list[int]]:
    """Also gives the rows that don't fit. Unless `verified`, there may be some."""
    if spelling.kind is str:
        return Objects([None if c in missing else c for c in cells] if missing else [*cells]), []
    wrong: list[int] = []
    texts = list(map(str.strip, cells))
    if not verified and not _all_match(pattern := spelling.cell_pattern(missing), cells):
        wrong = [row for row, cell in enumerate(cells) if not compiled(pattern).fullmatch(cell)]
        for row in wrong:
            texts[row] = ""
    gaps, absent = None, {"", *missing}
    if not absent.isdisjoint(texts):
        gaps = np.array([text in absent for text in texts])
        texts = ["0" if text in absent else text for text in texts]
    if not spelling.plain:
        plain = str.maketrans(spelling.mark, ".", spelling.group)
        texts = [text.translate(plain) for text in texts]
    parse: Any = (lambda text: text[0] in "tT1") if spelling.kind is bool else spelling.kind
    values: Any = np.array(list(map(parse, texts)), DTYPES[spelling.kind])
    if gaps is not None and spelling.kind is float:
        return Values.with_nans(values, gaps), wrong
    return Values(values, gaps), wrong
