"""Each column's type: what its cells allow, and what follows for a file and for several."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from aioloader.formats.csv import spellings as sp
from aioloader.formats.csv.spellings import Spelling


class Grid(Protocol):
    def all_match(self, pattern: str, columns: Iterable[int]) -> bool: ...


class Survey:
    """The spellings that all of a column's cells have fitted so far."""

    def __init__(self, columns: Iterable[int], missing: Sequence[str]) -> None:
        self.fits = dict.fromkeys(columns, sp.SURVEYED)
        self._missing = missing

    @property
    def open_columns(self) -> list[int]:
        return [column for column, fits in self.fits.items() if fits]

    def add(self, cells: Grid) -> None:
        """Columns that stand alike are tested together, which is what makes wide tables quick."""
        alike: dict[tuple[Spelling, ...], list[int]] = {}
        for column in self.open_columns:
            alike.setdefault(self.fits[column], []).append(column)
        for fits, columns in alike.items():
            left: dict[int, set[Spelling]] = {column: set() for column in columns}
            for spelling in fits:
                untested = [column for column in columns if spelling not in left[column]]
                for column in self._passing(cells, spelling, untested):
                    left[column].update([spelling, *sp.INCLUDED_IN.get(spelling, ())])
            for column, kept in left.items():
                self.fits[column] = tuple(one for one in fits if one in kept)

    def _passing(self, cells: Grid, spelling: Spelling, columns: list[int]) -> list[int]:
        if not columns or cells.all_match(spelling.cell_pattern(self._missing), columns):
            return columns
        if len(columns) == 1:
            return []
        return [column for column in columns if self._passing(cells, spelling, [column])]


class Doubt(Exception):
    """A column is numbers, but only the user knows which."""


def file_mark(fits: Iterable[Collection[Spelling]], delimiter: str) -> str | None:
    """The decimal mark, where some column can be read in only one way and none disagrees."""
    certain: Counter[str] = Counter()
    for column in fits:
        marks = sp.marks_that_fit(column)
        if len(marks) == 1 and (one := sp.with_mark(min(marks), column)) and one.kind is float:
            certain[one.mark] += 1 + (sp.FRACTIONS in column)
    # "1,5" may be a list: between commas always, and between tabs unless there is more to go by.
    doubtful = delimiter in certain or (delimiter != ";" and certain[","] == 1)
    return min(certain) if len(certain) == 1 and not doubtful else None


def groups_by_commas(fits: Iterable[Collection[Spelling]]) -> bool:
    """Whether some column, such as one with 1,204,350, is numbers only if commas group digits."""
    return any(
        sp.GROUPED in column
        and {sp.FLOAT, sp.COMMA}.isdisjoint(column)
        and sp.marks_that_fit(column)
        for column in fits
    )


def spelling_of(
    fits: Collection[Spelling], given: str | None, found: str | None, delimiter: str, grouped: bool
) -> Spelling:
    """`given` is the user's decimal mark, and `found` the file's. `grouped` is whether the file
    shows that commas group digits."""
    if sp.BLANK in fits:
        return sp.BLANK
    marks = sp.marks_that_fit(fits)
    if given or not marks:
        return sp.with_mark(given or ".", fits) or sp.TEXT
    likely = found or ("," if delimiter == ";" else ".")
    if sp.FLOAT in fits and ("," not in marks or likely == "."):
        return sp.FLOAT
    if marks == {","} and sp.POINT_INT in fits and found != ",":  # an address, or an id
        return sp.TEXT
    if sp.COMMA_INT in fits and found != "," and (grouped or marks == {"."}):
        return sp.COMMA_INT
    if marks == {","} and sp.POINT_INT in fits and sp.ADDRESSES not in fits:
        return sp.POINT_INT
    mark = min(marks) if len(marks) == 1 and (delimiter == ";" or "." in marks) else found
    chosen = sp.with_mark(mark, fits) if mark else None
    if chosen is None or chosen.kind is int:
        raise Doubt
    return chosen


def widest(kinds: Collection[type]) -> type:
    """For a column that is of these types in several files."""
    known = set(kinds) - {sp.BLANK.kind}
    return float if known == {int, float} else known.pop() if len(known) == 1 else str


class Reading(NamedTuple):
    """How one file's column is converted."""

    spelling: Spelling
    verified: bool
    declared: bool


def reading_as(
    kind: type, fits: Collection[Spelling], mark: str, declared: bool, whole_file: bool
) -> Reading:
    """Unless the `whole_file` was surveyed, later cells may not fit."""
    if kind is str:
        return Reading(sp.TEXT, True, declared)
    fitting = sp.with_mark(mark, fits, kind)
    if fitting is not None and (whole_file or not declared or fitting.group):
        return Reading(fitting, whole_file, declared)
    strict = sp.with_mark(mark, sp.SURVEYED, kind)
    assert strict is not None
    return Reading(sp.lenient(kind, mark) if declared else strict, False, declared)


def parse_types(types: object) -> Mapping[str, type] | type | None:
    def one(kind: object) -> type:
        for known in (str, int, float, bool):
            if kind is known or (isinstance(kind, str) and kind == known.__name__):
                return known
        raise TypeError(
            f"a column's type is str, int, float or bool, not {kind!r}. For dates, pass dates="
        )

    if isinstance(types, Mapping):
        return {name: one(kind) for name, kind in types.items()}
    return None if types is None else one(types)
