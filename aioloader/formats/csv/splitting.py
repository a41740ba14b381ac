"""Finding where CSV records end. The standard reader decides, wherever a quote is unusual."""

import itertools
from codecs import BOM_UTF8

import numpy as np

from aioloader.formats.csv.dialect import QUOTE_ADVICE, Dialect, csv_error
from aioloader.formats.records.lines import CR, LF, without_blanks
from aioloader.formats.records.records import Cut, find_byte
from aioloader.sample import Indices

UNCLOSED = "a quote opens in this row and is never closed, or the file is cut short"


def split_rows(data: bytes, dialect: Dialect, final: bool) -> Cut:
    """CR and LF each end a record, and the empty one between the two goes with the blank rows."""
    ends = feeds = find_byte(data, LF)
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
    cut = Cut(np.append(0, ends + 1)[:-1], ends, used, problem, newlines=feeds)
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
    if not empty:
        return cut
    values = np.frombuffer(data, np.uint8)
    keep = values[cut.starts] != empty[0]
    keep |= values.take(cut.starts + 1, mode="clip") != empty[0]
    keep |= values[cut.stops - 1] != empty[0]
    for row in np.flatnonzero(~keep).tolist():
        cells = data[cut.starts[row] : cut.stops[row]].split(dialect.delimiter.encode())
        keep[row] = len(cells) == 1 or set(cells) != {empty}
    return cut._replace(starts=cut.starts[keep], stops=cut.stops[keep])


def until_repeated_header(data: bytes, cut: Cut, header: bytes) -> Cut:
    """Stop where files were joined."""
    alike = np.flatnonzero(abs(cut.stops - cut.starts - len(header)) <= len(BOM_UTF8))
    for row in alike.tolist() if len(alike) and header in data else ():
        if data[cut.starts[row] : cut.stops[row]].removeprefix(BOM_UTF8) == header:
            problem = "it repeats the header. Remove it, or pass header=False"
            return Cut(cut.starts[:row], cut.stops[:row], int(cut.starts[row]), problem)
    return cut


def until_swallowed_rows(data: bytes, cut: Cut, dialect: Dialect, width: int) -> Cut:
    """Stop at a record of several lines each of which would be a whole row if quotes were text.

    Files with tabs or bars often have no quoting, and then two stray quotes join the rows between
    them. Commas and semicolons are too common in a real cell's lines to show that.
    """
    quote, delimiter = (dialect.quotechar or "").encode(), dialect.delimiter.encode()
    if delimiter not in b"\t|" or width < 2 or not quote or quote not in data:
        return cut
    newline, records = LF if LF in data else CR, len(cut.starts)
    if not records or data.count(newline, cut.starts[0], cut.stops[-1]) < records:
        return cut

    def counts(byte: int) -> Indices:
        places = find_byte(data, byte)
        found: Indices = places.searchsorted(cut.stops) - places.searchsorted(cut.starts)
        return found

    several_lines = counts(newline) > 0
    for row in np.flatnonzero(several_lines & (counts(delimiter[0]) >= 2 * (width - 1))).tolist():
        lines = data[cut.starts[row] : cut.stops[row]].splitlines()
        if min(line.count(delimiter) for line in lines if line.strip(b" ")) >= width - 1:
            problem = (
                "a quote joins these lines into one row, though each has the cells of a whole row. "
                f"{QUOTE_ADVICE}. If they are one row, pass quotechar={dialect.quotechar!r}"
            )
            before = Cut(cut.starts[:row], cut.stops[:row], int(cut.starts[row]), problem)
            return before._replace(further_lines=len(lines) - 1)
    return cut
