"""One CSV file's records."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import FormatError
from aioloader.formats.csv import column_types
from aioloader.formats.csv import spellings as sp
from aioloader.formats.csv.arrow_cells import read_arrow_cells, read_arrow_columns, worth_arrow
from aioloader.formats.csv.cells import Cells, convert, read_cells, read_row
from aioloader.formats.csv.column_types import Doubt, Reading, Survey
from aioloader.formats.csv.dialect import QUOTE_ADVICE
from aioloader.formats.csv.heading import Heading, Hints, find_heading
from aioloader.formats.csv.splitting import split_rows, until_repeated_header, until_swallowed_rows
from aioloader.formats.records.lines import LF, TextRecords
from aioloader.formats.records.records import Cut, Limits, Spans
from aioloader.formats.shared.columns import Column, Table
from aioloader.formats.shared.part import Deferred, Position
from aioloader.formats.shared.projection import Choice, Projection, folded, match
from aioloader.runtime.fallbacks import count_fallback

_ROWS_LOOKED_AT_FIRST = 64
_TOTAL = re.compile(rb'[,;\t| "]*((Grand )?[Tt]otals?|(GRAND )?TOTALS?|Sum|SUM):?"? *[,;\t|]')


class Options(NamedTuple):
    hints: Hints
    types: Mapping[str, type] | type | None
    footer: bool | None
    decimal: str | None
    doubts_quotes: bool


class CsvRecords(TextRecords):
    """`read_as` must come before `rows`. Columns go by the names in `choice`."""

    columnar = True
    choice: Choice

    def __init__(
        self,
        name: str,
        limits: Limits,
        head: bytes,
        options: Options,
        projection: Projection,
        first: "CsvRecords | None",
    ) -> None:
        """`head` holds whole lines."""
        super().__init__(name, limits, head)
        lines = head[self.start.offset :].splitlines(keepends=True)
        if first is not None and not head:
            self._heading: Heading = first._heading._replace(lines=0)
        else:
            self._heading = find_heading(lines, options.hints, name)
        self._dialect, names, above = self._heading
        self._header = lines[above - 1].rstrip(b"\r\n") if above and len(names) > 1 else None
        self.start = Position(0, self.start.offset + sum(map(len, lines[:above])), above + 1)
        self._options, self._width = options, len(names)
        self.choice = projection.bind(names, name, first.choice if first else None)
        places = {stored: column for column, stored in enumerate(names)}
        self._places = {ours: places[stored] for ours, stored in self.choice.stored.items()}
        self._names = names
        self.declared: dict[str, type] = first.declared if first else self._declared_types()
        unsure = (self._places[ours] for ours in self._places if self.declared.get(ours) is not str)
        self._survey = Survey(unsure, options.hints.missing)
        self._examples: dict[int, tuple[Position, str]] = {}
        self._readings: dict[int, Reading] = {}
        self.features = set(self.choice.features or ())

    def expect(self, features: Iterable[str], texts: Iterable[str]) -> None:
        """Columns that a conversion will join as features, and those that it needs as written."""
        self.features |= self._places.keys() & features
        as_written = set(map(folded, texts))
        for ours, column in self._places.items():
            if folded(ours) in as_written:
                self.declared[ours] = str
                self._survey.fits.pop(column, None)

    def _declared_types(self) -> dict[str, type]:
        types = self._options.types
        if not isinstance(types, Mapping):
            return dict.fromkeys(self._places, types) if types else {}
        by_stored = {stored: types[n] for n, stored in match(types, self._names, self.name).items()}
        return {ours: by_stored[s] for ours, s in self.choice.stored.items() if s in by_stored}

    def where(self, position: Position) -> str:
        return f"{self.name}, row {position.number + 1} on line {position.line}"

    def unfinished(self, start_of_record: bytes) -> str:
        quoted = (self._dialect.quotechar or "\n").encode() in start_of_record
        return super().unfinished(start_of_record) + f". {QUOTE_ADVICE}" * quoted

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        cut = split_rows(data, self._dialect, final)
        if self.newline != LF:
            cut = cut._replace(newlines=None)
        if self._options.doubts_quotes:
            cut = until_swallowed_rows(data, cut, self._dialect, self._width)
        if self._header is not None:
            cut = until_repeated_header(data, cut, self._header)
        return cut if cut.problem or not len(cut.starts) else self._with_last_row(data, cut, final)

    def _with_last_row(self, data: bytes, cut: Cut, final: bool) -> Cut:
        """The last row so far may be the file's, which may be cut short or be a total."""
        start, footer = int(cut.starts[-1]), self._options.footer
        last, without = data[start : cut.stops[-1]], Cut(cut.starts[:-1], cut.stops[:-1], start)
        if footer or (footer is None and self._width > 1 and _TOTAL.match(last)):
            doubt = "the last row looks like a total. Pass footer=True to drop it, or footer=False"
            return without._replace(problem=doubt if final and not footer else None)
        if final and cut.stops[-1] == len(data):
            try:
                read_row(last.decode(errors="replace").encode(), self._dialect, self._width)
            except ValueError as error:
                return without._replace(problem=str(error))
        return cut

    def survey(self, spans: Spans) -> None:
        if spans.numbers[0] == 0 and len(spans.starts) > _ROWS_LOOKED_AT_FIRST:
            self.survey(spans.first(_ROWS_LOOKED_AT_FIRST))  # this rules out most, cheaply
        if columns := self._survey.open_columns:
            many = len(spans.starts) > _ROWS_LOOKED_AT_FIRST
            fast = read_arrow_cells(spans, self._dialect, self._width, columns) if many else None
            whole = [
                column for column in columns if not sp.marks_that_fit(self._survey.fits[column])
            ]
            self._survey.add(fast or self._cells(spans))
            self._note_examples(spans, whole)

    @property
    def has_blank_column(self) -> bool:
        return any(sp.BLANK in fits for fits in self._survey.fits.values())

    def _note_examples(self, spans: Spans, were_whole: list[int]) -> None:
        """The first cell with a mark in it, in case the mark turns out to be in doubt."""
        fits, pattern = self._survey.fits, sp.INT.cell_pattern(self._options.hints.missing)
        marked = [c for c in were_whole if sp.marks_that_fit(fits[c])]
        cells = self._cells(spans) if marked else None
        for column in marked:
            if cells and (found := cells.example(column, pattern)):
                self._examples[column] = spans.position(found[0]), found[1]

    @property
    def findings(self) -> Any:
        return [
            [column, [spelling.name for spelling in fits], self._examples.get(column)]
            for column, fits in self._survey.fits.items()
        ]

    @findings.setter
    def findings(self, found: Any) -> None:
        for column, names, example in found:
            self._survey.fits[column] = tuple(one for one in sp.SURVEYED if one.name in names)
            if example:
                self._examples[column] = Position(*example[0]), example[1]

    def spellings(self) -> dict[str, sp.Spelling]:
        """What each column is, as far as it has been surveyed."""
        fits, delimiter, found = self._survey.fits, self._dialect.delimiter, {}
        mark = column_types.file_mark(fits.values(), delimiter)
        grouped = column_types.groups_by_commas(fits.values())
        for ours, column in self._places.items():
            try:
                found[ours] = column_types.spelling_of(
                    fits.get(column, ()), self._options.decimal, mark, delimiter, grouped
                )
            except Doubt:
                position, cell = self._examples[column]
                raise FormatError(
                    f'{self.where(position)}: column "{ours}" holds "{cell}", which can be read in '
                    'more than one way. Pass decimal="," or decimal=".", whichever mark comes '
                    f"before a fraction, or types={{{json.dumps(ours)}: str}}"
                ) from None
        return found

    def is_exact_as_float(self, ours: str) -> bool:
        return not {sp.FLOAT, sp.GROUPED, sp.COMMA}.isdisjoint(
            self._survey.fits[self._places[ours]]
        )

    def read_as(self, kinds: Mapping[str, type], whole_file: bool) -> None:
        self.kinds, spellings, fits = kinds, self.spellings(), self._survey.fits
        self._streamed = not whole_file
        usual = column_types.file_mark(fits.values(), self._dialect.delimiter) or "."
        for ours, column in self._places.items():
            own = spellings[ours].mark if spellings[ours].kind is float else usual
            declared = ours in self.declared or ours in self.features
            self._readings[column] = column_types.reading_as(
                kinds[ours],
                fits.get(column, ()),
                self._options.decimal or own,
                declared,
                whole_file,
            )

    def reading(self) -> object:
        return super().reading(), self.kinds, self.declared

    def _cells(self, spans: Spans) -> Cells:
        return read_cells(spans.records(), self._dialect, self._width)

    def rows(self, spans: Spans) -> Rows:
        if self._streamed:  # one thread finds the rows, and Arrow can convert them on several
            return Deferred(lambda: self._table(spans), spans.nbytes)
        return self._table(spans)

    def _table(self, spans: Spans) -> Table:
        def where(row: int) -> str:
            return self.where(spans.position(row))

        missing, problems = self._options.hints.missing, dict[int, str]()
        columns = read_arrow_columns(spans, self._dialect, self._width, self._readings, missing)
        if columns is None:
            if worth_arrow(spans):
                count_fallback("Arrow's CSV reader", len(spans.starts))
            columns, problems = self._convert(self._cells(spans))
        errors = {row: FormatError(f"{where(row)}: {text}") for row, text in problems.items()}
        by_name = {self._names[column]: values for column, values in columns.items()}
        return self.choice.table(by_name, len(spans.starts), where, errors)

    def _convert(self, cells: Cells) -> tuple[dict[int, Column], dict[int, str]]:
        columns, problems = {}, dict(cells.problems)
        features = {self._places[name] for name in self.features}
        for column, (spelling, verified, declared) in self._readings.items():
            texts = cells.columns[column]
            columns[column], wrong = convert(texts, spelling, self._options.hints.missing, verified)
            for row in wrong:
                problems.setdefault(
                    row,
                    _misfit(
                        self._names[column], texts[row], spelling, declared, column in features
                    ),
                )
        return columns, problems


def _misfit(name: str, cell: str, spelling: sp.Spelling, declared: bool, is_feature: bool) -> str:
    was = "must be" if declared else "began as"
    number = sp.compiled(sp.lenient(float, ".").cell_pattern(())).fullmatch(cell.replace(",", "."))
    wider = "float" if number and spelling.kind is int else "str"
    other = (
        "decimal=" if number else f"missing=[{json.dumps(cell[:60])}] if that stands for no value"
    )
    way_out = (
        "Leave it out of features="
        if is_feature and not number
        else f"Pass types={{{json.dumps(name)}: {wider}}}"
    )
    return (
        f'column "{name}" {was} {spelling.kind.__name__} but holds "{cell[:60]}". '
        f"{way_out}, or pass {other}"
    )
