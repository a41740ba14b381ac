"""The three ways in which a JSON file holds records: on lines, in sequence, or in an array."""

import re
from collections.abc import Iterator
from typing import Any

from aioloader.datasets.blocks.cache import Rows
from aioloader.formats.json_arrow import flat_types
from aioloader.formats.json_parsing import parse_json
from aioloader.formats.json_rows import JsonRows
from aioloader.formats.json_structure import (
    CLOSE,
    COMMA,
    NOT_SPACE,
    SPACE,
    fault_after_array,
    skip_space,
    structure,
)
from aioloader.formats.records.floats import MOST_SEARCHED_BY_NAME, UntypedRecords
from aioloader.formats.records.lines import TextRecords, without_blanks
from aioloader.formats.records.records import Cut, Limits, Spans, as_sample
from aioloader.formats.shared.part import Position

_A_FLOAT = rb"\s*(?:-?\d+[.eE]|NaN|-?Infinity)"
_PLAIN_NAME = re.compile(r"[\w .-]+", re.ASCII)  # which no writer escapes


class JsonLines(TextRecords, UntypedRecords):
    """A value on each line."""

    columnar = True

    def __init__(self, name: str, limits: Limits, head: bytes) -> None:
        super().__init__(name, limits, head)
        self._flat = flat_types(head[self.start.offset :].lstrip(SPACE).partition(b"\n")[0])

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        cut = without_blanks(data, super().split(data, number, final), SPACE)
        if final and len(cut.starts) and cut.stops[-1] == len(data):
            last = data[cut.starts[-1] :]
            depths = structure(last).depths
            if len(depths) and depths[-1] > 0:
                problem = "the file is truncated: its last line is cut short"
                return Cut(cut.starts[:-1], cut.stops[:-1], int(cut.starts[-1]), problem)
        return cut

    def decode(self, record: bytes) -> dict[Any, Any]:
        return as_sample(parse_json(record, self.limits))

    def rows(self, spans: Spans) -> Rows:
        return JsonRows(self, spans, self._flat)

    def is_object(self, record: bytes) -> bool:
        return record.lstrip(SPACE).startswith(b"{")

    def unfinished(self, start_of_record: bytes) -> str:
        advice = ". If it is an object that holds the rows, pass field="
        return super().unfinished(start_of_record) + advice * (b"[" in start_of_record)

    def float_patterns(self, names: set[str], first_byte: int) -> list[bytes]:
        if "value" in names and first_byte != ord("{"):  # bare numbers
            return [rb"\d[.eE]|NaN|Infinity"]
        if len(names) > MOST_SEARCHED_BY_NAME or not all(map(_PLAIN_NAME.fullmatch, names)):
            return [b":" + _A_FLOAT]
        # A search that starts with fixed text is quick, and more so without the common quote.
        return [re.escape(name.encode()) + rb'"\s*:' + _A_FLOAT for name in names]


class JsonSequence(JsonLines):
    """Objects one after another, each on any number of lines."""

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        places, depths, kinds = structure(data, self.limits.depth)
        stops = places[(depths <= 0) & (kinds == CLOSE)] + 1
        starts = [skip_space(data, start) for start in [0, *stops.tolist()]]
        used, problem = starts.pop(), None
        if len(depths) and depths[-1] > self.limits.depth:
            problem = self.limits.too_deep()
        elif final and used < len(data):
            problem = "the file is truncated: its last value is cut short"
        return Cut(starts, stops, used, problem)


class JsonArray(JsonLines):
    """The items of one array. If it lies `within` some objects, its items begin at `start`."""

    def __init__(
        self, name: str, limits: Limits, head: bytes, start: Position | None = None, within: int = 0
    ) -> None:
        super().__init__(name, limits, head)
        bracket = skip_space(head, self.start.offset)
        self._opened = start is not None or head[bracket : bracket + 1] == b"["
        self._within, self.in_array = within, True
        self.start = start or Position(
            0, bracket + self._opened, 1 + head.count(self.newline or 10, 0, bracket)
        )

    def where(self, position: Position) -> str:
        return f"{self.name}, item {position.number} on line {position.line}"

    def unfinished(self, start_of_record: bytes) -> str:
        return self.limits.too_large()

    def fault_after_records(self, rest: Iterator[bytes]) -> str | None:
        return fault_after_array(rest, self._within, self.limits)

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        if not self._opened:
            return Cut([], [], 0, "it is not a JSON array. Leave out array=True")
        places, depths, kinds = structure(data, self.limits.depth)
        end = int(places[depths < 0][0]) if (depths < 0).any() else None
        commas = (depths == 0) & (kinds == COMMA) & (places < (len(data) if end is None else end))
        stops = places[commas].tolist()
        starts = [skip_space(data, start) for start in [0, *(stop + 1 for stop in stops)]]
        used = starts.pop()  # the last item waits for the end of the file, which must follow it
        for row, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            if start == stop:
                return Cut(starts[:row], stops[:row], start, "there is no value before a comma")
        problem = None
        if end is None and len(depths) and depths[-1] > self.limits.depth:
            problem = self.limits.too_deep()
        elif end is None:
            problem = (
                "the file is truncated: it is cut short before the closing ]" if final else None
            )
        elif data[end : end + 1] != b"]":
            problem = "its brackets don't match"
        elif not self._within and NOT_SPACE.search(data, end + 1):
            problem = "more follows the array. If each line is a record, pass array=False"
        elif used == end and (number or stops):
            problem = "there is no value after the last comma"
        elif final or self._within:
            starts, stops = starts + [used] * (used < end), stops + [end] * (used < end)
            return Cut(starts, stops, end + 1, ended=bool(self._within))
        return Cut(starts, stops, used, problem)
