"""Finding a CSV file's delimiter and header, or the doubt that prevents it."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from aioloader.errors import FormatError
from aioloader.formats.csv.dialect import QUOTE_ADVICE, Dialect, csv_error
from aioloader.formats.csv.likeness import NUMBER, first_like, is_above_another_kind
from aioloader.formats.records.lines import decode

logger = logging.getLogger("aioloader")


_DELIMITERS = "\t,;|"
_ROWS_JUDGED = 200
_NO_VALUE = re.compile(r"\s*(|#?n/?a|nan|null|none|[?-]|-?inf)\s*", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")


class Hints(NamedTuple):
    delimiter: str | None
    quotechar: str | None
    header: Literal["auto"] | bool | int
    names: tuple[str, ...] | None
    missing: tuple[str, ...]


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
    def spaced(self) -> bool:
        return self.filled > 1 and all(cell.startswith(" ") for cell in self.cells[1:] if cell)

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if NUMBER.fullmatch(cell)]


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
        spaced = bool(rows) and all(row.spaced for row in rows)
        return Heading(dialect._replace(spaced=spaced), list(hints.names or numbered), 0)
    if not rows:
        raise FormatError(
            f"{name} is empty" + f" after {skipped} lines" * bool(skipped) + ": it has no header"
        )

    place = 0 if type(header) is int else _find_header(rows, hints)
    row = rows[place]
    if header == "auto":
        _refuse_numbers_as_names(rows[place:], place > 0, name)
        _refuse_second_header(rows[place:], hints, name)
        if place and not text[0].lower().startswith("sep="):
            _refuse_doubtful_title(rows[place - 1 :], name)
            logger.warning(
                "%s: took line %d for the header, and what is above it for a title. Pass header=%d "
                "to confirm that.",
                *(name, row.first_line + 1, row.first_line),
            )
        _refuse_text_like_its_column(rows[place:], hints, name)
    dialect = dialect._replace(spaced=row.spaced)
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
        if first_is_cut or (width > 1 and delimiter != "|"):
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


def _find_header(rows: Sequence[_Row], hints: Hints) -> int:
    """The first row that is no title."""
    cells, _ = _usual_width(rows)
    widths = Counter(row.filled for row in rows if len(row.cells) == cells)
    width = max(widths, key=lambda filled: (widths[filled], filled))
    all_spaced = len(rows) > 2 and all(_is_set_apart(*pair) for pair in itertools.pairwise(rows))
    for place, (row, below) in enumerate(itertools.pairwise(rows)):
        short = row.filled < width and row.filled <= max(1, width // 2)
        unlike = len(row.cells) != cells or len(_words_over_numbers(rows[place + 1 :], hints)) > 1
        if not (short or (_is_set_apart(row, below) and unlike and not all_spaced)):
            return place
    return len(rows) - 1


def _is_set_apart(row: _Row, below: _Row) -> bool:
    return below.first_line > row.end_line


def _over_numbers(rows: Sequence[_Row]) -> list[str]:
    """Those cells of the first row that have only numbers under them."""
    columns = zip(*(row.cells for row in rows[1:11]), strict=False)
    given = ([cell for cell in column if not _NO_VALUE.fullmatch(cell)] for column in columns)
    return [
        cell.strip()
        for cell, below in zip(rows[0].cells, given, strict=False)
        if below and all(map(NUMBER.fullmatch, below))
    ]


def _words_over_numbers(rows: Sequence[_Row], hints: Hints) -> list[str]:
    """Empty unless the first row looks like names."""
    cells = [c for c in _over_numbers(rows) if not (_NO_VALUE.fullmatch(c) or c in hints.missing)]
    return [] if any(map(NUMBER.fullmatch, cells)) else cells


def _refuse_numbers_as_names(rows: Sequence[_Row], under_title: bool, name: str) -> None:
    """Years and the counting of pandas are names."""
    row, over = rows[0], _over_numbers(rows)
    numbers = [cell.strip() for cell in row.numbers]
    first = int(numbers[0]) if numbers and numbers[0] in ("0", "1") else 0
    counts = numbers == [*map(str, range(first, first + len(numbers)))]
    all_numbers = len(numbers) == row.filled
    if counts and (not first if all_numbers else len(numbers) > 2 or not row.cells[0]):
        return
    only_numbers = all_numbers or (over and all(map(NUMBER.fullmatch, over)))
    years = not all_numbers and all(map(_YEAR.fullmatch, numbers))
    if (only_numbers or (under_title and 2 * len(numbers) >= row.filled)) and not years:
        raise FormatError(
            f"{name}, line {row.first_line + 1}: the header seems to be data: {row.cells[:8]}. "
            f"Pass header={row.first_line} if it is the header, header=False or a list of names if "
            "there is none, or the file's delimiter="
        )


def _refuse_text_like_its_column(rows: Sequence[_Row], hints: Hints, name: str) -> None:
    """Without numbers to show it, a name is told from data by being unlike the cells under it."""
    row = rows[0]
    counting = [cell.strip() for cell in row.numbers][:3] in (["0", "1", "2"], ["1", "2", "3"])
    if counting or not row.cells[0] or _words_over_numbers(rows, hints):  # pandas' index is ""
        return
    # Where files were joined, the header comes again, which is another error.
    below = [
        later
        for later in rows[1:]
        if len(row.cells) == 1 or [later.cells[0].lstrip("\ufeff"), *later.cells[1:]] != row.cells
    ]
    columns = [["".join(later.cells[n : n + 1]) for later in below] for n in range(len(row.cells))]
    if any(map(is_above_another_kind, row.cells, columns)):
        return
    for cell, others in zip(row.cells, columns, strict=True):
        if (place := first_like(cell, others)) is not None:
            raise FormatError(
                f"{name}, line {row.first_line + 1}: the header seems to be data, since "
                f'"{cell[:60]}" is like "{others[place][:60]}" on line '
                f"{below[place].first_line + 1}. Pass header={row.first_line} if it is the header, "
                "and header=False or a list of names if there is none"
            )


def _refuse_second_header(rows: Sequence[_Row], hints: Hints, name: str) -> None:
    """Units under the names, or names under a title as wide, would turn numbers into text."""
    words = _words_over_numbers(rows[1:], hints) if len(rows) > 3 else []
    if len(words) > 1 or (words and any("" in row.cells for row in rows[:2])):
        line = rows[1].first_line
        raise FormatError(
            f"{name}, line {line + 1}: it has {words[:4]} above columns of numbers. If it is the "
            f"header, pass header={line}; if it holds units, that and names=; if it is data, "
            f"header={rows[0].first_line}"
        )


def _refuse_doubtful_title(rows: Sequence[_Row], name: str) -> None:
    """Above two columns of text, one cell may as well be the header."""
    title, header = rows[:2]
    if header.filled <= 2 and not (_is_set_apart(title, header) or _over_numbers(rows[1:])):
        raise FormatError(
            f"{name}, line {title.first_line + 1}: is it a title or the header? Pass "
            f"header={header.first_line} if it is a title, and else header={title.first_line} and "
            "the file's delimiter="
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
