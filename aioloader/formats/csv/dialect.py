"""How a CSV file is written: its delimiter, its quotes, and where its header is."""

import functools
import importlib.util
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from aioloader.errors import FormatError
from aioloader.formats.records.lines import decode

logger = logging.getLogger("aioloader")

QUOTE_ADVICE = "If quotes are plain text in this file, pass quotechar=None"

_DELIMITERS = "\t,;|"
_ROWS_JUDGED = 200
_NO_VALUE = re.compile(r"|n/?a|nan|null|none|\?|-?inf", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")


@functools.cache
def _csv() -> Any:
    """The standard reader, in a copy of its module, since its limit on fields is a global."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


def csv_error() -> type[Exception]:
    error: type[Exception] = _csv().Error
    return error


class Dialect(NamedTuple):
    delimiter: str
    quotechar: str | None
    spaced: bool = False
    """A space follows each delimiter, and is no part of the next cell."""

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv = _csv()
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quotechar,
            quoting=csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


class Hints(NamedTuple):
    delimiter: str | None
    quotechar: str | None
    header: Literal["auto"] | bool | int
    names: tuple[str, ...] | None


class Heading(NamedTuple):
    dialect: Dialect
    names: list[str]
    lines: int
    """How many come before the first row."""


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    end_line: int

    @property
    def filled(self) -> int:
        """The width without the empty cells at the end, with which spreadsheets pad a title."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1].strip()), 0)

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if _NUMBER.fullmatch(cell)]


def find_heading(lines: Sequence[bytes], hints: Hints, name: str) -> Heading:
    """From the file's first lines. Where they leave a doubt, it raises and names the option."""
    header = hints.header
    skipped = header if type(header) is int else 0
    text = [line.decode(errors="replace") for line in lines]
    dialect = Dialect(
        hints.delimiter or _find_delimiter(text, skipped, hints, name), hints.quotechar
    )
    rows = list(_rows(text, skipped, dialect))
    if header is False and (hints.names or rows):
        numbered = (f"column_{n}" for n in range(len(rows[0].cells) if rows else 0))
        return Heading(dialect, list(hints.names or numbered), 0)
    if not rows:
        raise FormatError(f"{name} is empty: it has no header, and no row")

    place = 0 if type(header) is int else _find_header(rows)
    row = rows[place]
    if header == "auto":
        _refuse_numbers_as_names(row, place > 0, name)
        _refuse_second_header(rows[place:], name)
        if place and not text[0].lower().startswith("sep="):
            logger.warning(
                "%s: took line %d for the header, and what is above it for a title. Pass header=%d "
                "to confirm that.",
                *(name, row.first_line + 1, row.first_line),
            )
    spaced = len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:] if cell)
    dialect = dialect._replace(spaced=spaced and row.filled > 1)
    try:
        [cells] = dialect.reader(map(decode, lines[row.first_line : row.end_line]))
    except csv_error() as error:
        raise FormatError(f"{name}, line {row.first_line + 1}: {error}. {QUOTE_ADVICE}") from None
    except ValueError as error:
        raise FormatError(f"{name}, line {row.first_line + 1}: {error}") from None
    width = max(later.filled for later in rows[place:])
    names = list(hints.names) if hints.names else _names(cells[:width], row, name)
    return Heading(dialect, names, row.end_line)


def _rows(text: Sequence[str], skipped: int, dialect: Dialect) -> Iterator[_Row]:
    reader, first, count = dialect.reader(text[skipped:], strict=False), skipped, 0
    for cells in reader:
        if (row := _Row(cells, first, skipped + reader.line_num)).filled:
            yield row
            if (count := count + 1) == _ROWS_JUDGED:
                return
        first = row.end_line


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The number of cells that most rows have, and how many rows those are."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_delimiter(text: Sequence[str], skipped: int, hints: Hints, name: str) -> str:
    """The one that gives the most rows the same number of cells."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows = list(_rows(text, skipped, Dialect(delimiter, hints.quotechar, spaced=True)))
        width, agreeing = _usual_width(rows)
        first_is_cut = bool(rows) and len(rows[0].cells) > 1
        if first_is_cut or width > 1:
            scores[delimiter] = agreeing * (width > 1), first_is_cut
    named_tsv = re.search(r"\.(tsv|tab)(\.\w+)?$", name, re.IGNORECASE)
    if named_tsv and "\t" not in scores:  # one column, whose text may well have commas
        scores = {delimiter: score for delimiter, score in scores.items() if score[1]}
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and best[0] != "\t":
        raise FormatError(
            f"{name}, line {skipped + 1}: its rows split as well by {best[0]!r} as by {best[1]!r}. "
            "Pass delimiter="
        )
    return best[0] if best else "\t" if named_tsv else ","


def _find_header(rows: Sequence[_Row]) -> int:
    """The first row that is no title."""
    cells, _ = _usual_width(rows)
    width = max(row.filled for row in rows if len(row.cells) == cells)
    for place, (row, below) in enumerate(itertools.pairwise(rows)):
        short = row.filled < width and row.filled <= max(1, width // 2)
        set_apart = below.first_line > row.end_line
        data = rows[place + 2 : place + 12]
        over_names = not below.numbers and bool(data) and all(later.numbers for later in data)
        if not (short or (set_apart and (over_names or len(row.cells) != cells))):
            return place
    return len(rows) - 1


def _refuse_numbers_as_names(row: _Row, under_title: bool, name: str) -> None:
    numbers, cells = row.numbers, [cell.strip() for cell in row.cells if cell.strip()]
    counting = cells == [str(n) for n in range(len(cells))]  # as pandas names unnamed columns
    doubtful = under_title or len(numbers) == len(cells) or not all(map(str.isdigit, numbers))
    if 2 * len(numbers) >= len(cells) and doubtful and not counting:
        raise FormatError(
            f"{name}, line {row.first_line + 1}: the header seems to be data: {row.cells[:8]}. "
            "Pass header=False or a list of names if there is none, header=N if it is on line N "
            "counting from 0, or the file's delimiter="
        )


def _refuse_second_header(rows: Sequence[_Row], name: str) -> None:
    """Units under the names, or names under a title as wide, would turn numbers into text."""
    if len(rows) < 4:
        return
    second, columns = rows[1], zip(*(row.cells for row in rows[2:12]), strict=False)
    above_numbers = [
        cell.strip()
        for cell, below in zip(second.cells, columns, strict=False)
        if any(below) and all(map(_NUMBER.fullmatch, filter(None, below)))
    ]
    words = [cell for cell in above_numbers if not _NO_VALUE.fullmatch(cell)]
    if len(words) > 1 and not any(map(_NUMBER.fullmatch, words)):
        line = second.first_line
        raise FormatError(
            f"{name}, line {line + 1}: it has {words[:4]} above columns of numbers. If it is the "
            f"header, pass header={line}; if it holds units, that and names=; if it is data, "
            f"header={rows[0].first_line}"
        )


def _names(cells: Sequence[str], row: _Row, name: str) -> list[str]:
    names = [cell.strip().lstrip("\ufeff") or f"column_{n}" for n, cell in enumerate(cells)]
    twice = [cell for cell, count in Counter(names).items() if count > 1]
    if twice:
        raise FormatError(
            f'{name}, line {row.first_line + 1}: the header has "{twice[0]}" twice. Pass names=, '
            "with a name for each column"
        )
    return names
