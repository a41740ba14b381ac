"""Finding where CSV records end. The standard reader decides, wherever a quote is unusual."""

import itertools

import numpy as np

from aioloader.formats.csv.dialect import QUOTE_ADVICE, Dialect, csv_error
from aioloader.formats.records.lines import CR, LF, without_blanks
from aioloader.formats.records.records import Cut, find_byte
from aioloader.sample import Indices

UNCLOSED = "a quote opens in this row and is never closed, or the file is cut short"


def split_rows(data: bytes, dialect: Dialect, final: bool) -> Cut:
    """CR and LF each end a record, and the empty one between the two goes with the blank rows."""
    ends = find_byte(data, LF)
    if CR in data:
        ends = np.sort(np.concatenate([ends, find_byte(data, CR)]), kind="stable")
    problem = None
    if dialect.quotechar and (quote := ord(dialect.quotechar)) in data:
        quotes = find_byte(data, quote)
        if _are_paired(data, quotes, dialect):
            ends = ends[quotes.searchsorted(ends) % 2 == 0]
            problem = f"{UNCLOSED}. {QUOTE_ADVICE}" if final and len(quotes) % 2 else None
        else:
            ends, problem = _ends_by_reader(data, ends, dialect, final)
    used = int(ends[-1]) + 1 if len(ends) else 0
    if final and problem is None and used < len(data):
        ends, used = np.append(ends, len(data)), len(data)
    cut = Cut(np.append(0, ends + 1)[:-1], ends, used, problem)
    cut = without_blanks(data, cut, b" \t" + dialect.delimiter.encode())
    return _without_quoted_blanks(data, cut, dialect)


def _are_paired(data: bytes, quotes: Indices, dialect: Dialect) -> bool:
    """Whether each opens or closes a cell, or is doubled. Counting then tells what is inside."""
    values, bounds = np.frombuffer(data, np.uint8), np.zeros(256, bool)
    bounds[[CR, LF, ord(dialect.delimiter), values[quotes[0]]]] = True
    opening, closing = quotes[::2], quotes[1::2]
    before, after = values[opening[opening > 0] - 1], values[closing[closing < len(data) - 1] + 1]
    return bool(bounds[before].all() and bounds[after].all())


def _ends_by_reader(
    data: bytes, ends: Indices, dialect: Dialect, final: bool
) -> tuple[Indices, str | None]:
    text = data.decode("latin-1")
    edges = [0, *(ends + 1).tolist(), *[len(text)] * final]
    reader = dialect.reader(text[start:stop] for start, stop in itertools.pairwise(edges))
    last_lines, problem = [], None
    try:
        for _ in reader:
            last_lines.append(reader.line_num - 1)
    except csv_error() as error:
        if "end of data" not in str(error):
            problem = f"a quote in this row is unclosed or misplaced ({error}). {QUOTE_ADVICE}"
        elif final:
            problem = f"{UNCLOSED}. {QUOTE_ADVICE}"
    return ends[[line for line in last_lines if line < len(ends)]], problem


def _without_quoted_blanks(data: bytes, cut: Cut, dialect: Dialect) -> Cut:
    """A blank row from a writer that quotes every cell. One such cell alone is an empty value."""
    empty = (dialect.quotechar or "").encode() * 2
    if not empty or empty + dialect.delimiter.encode() + empty not in data:
        return cut
    keep = np.ones(len(cut.starts), bool)
    for row in np.flatnonzero(np.frombuffer(data, np.uint8)[cut.starts] == empty[0]).tolist():
        if data.startswith(empty, cut.starts[row]):
            cells = data[cut.starts[row] : cut.stops[row]].split(dialect.delimiter.encode())
            keep[row] = len(cells) == 1 or set(cells) != {empty}
    return cut._replace(starts=cut.starts[keep], stops=cut.stops[keep])
