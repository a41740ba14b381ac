"""JSON Lines, and JSON arrays."""

import json
import re
from typing import Any, NamedTuple, Unpack

import numpy as np

from aioloader import arguments
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import HEAD_BYTES, MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.lines import TextRecords, decode, without_blanks
from aioloader.formats.records.records import MAX_DEPTH, Cut, Limits, Records, as_sample
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import Source, TableOptions
from aioloader.formats.shared.part import Place
from aioloader.sample import Indices

_SPACE = b" \t\r\n"
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_LINES_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)$")
_LIST = re.compile(rb"\[[ \t]*[^\s{\]]")
_STEP = 1024 * 1024
_QUOTE, _COMMA, _OPEN, _CLOSE = 1, 2, 3, 4
_KINDS = bytes(
    {34: _QUOTE, 44: _COMMA, 91: _OPEN, 123: _OPEN, 93: _CLOSE, 125: _CLOSE}.get(byte, 0)
    for byte in range(256)
)


class JsonDataset(RecordDataset):
    """A sample for each line, or for each item of a top-level array.

    Each is what `json.loads` gives, and `{"value": ...}` if that is no dict. The content tells the
    two kinds of file apart, unless `array` does.
    """

    _format = "JSON"
    _endings = re.compile(r"\.(json|jsonl|ndjson|jsonlines)$")

    def __init__(
        self,
        source: Source,
        *,
        array: bool | None = None,
        encoding: str = "utf-8",
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        max_depth: int = MAX_DEPTH,
        **options: Unpack[TableOptions],
    ) -> None:
        limits: Any = {"max_record_bytes": max_record_bytes, "max_depth": max_depth}
        super().__init__(source, encoding=encoding, **limits, **options)
        self._array = None if array is None else arguments.flag("array", array)

    def _recipe(self) -> object:
        return self._array

    def _records(self, content: Content, first: Any) -> Records:
        name, head = content.file.name, content.head(HEAD_BYTES)
        lines = _Lines(name, self._limits, head)
        text = head[lines.start.offset :].lstrip(_SPACE)
        first_line, _, rest = text.partition(bytes([lines.newline or 10]))
        several = bool(rest.strip(_SPACE))
        depths = _structure(first_line).depths
        closed = not len(depths) or depths[-1] <= 0
        of_lists = _LINES_NAME.search(sources.name_of(content.file.location)) and _LIST.match(text)
        is_array = text[:1] == b"[" and not (closed and several) and not of_lists
        if is_array if self._array is None else self._array:
            return _Array(name, self._limits, head)
        # One damaged line must not pass for the start of an indented value.
        indented = rest[:1] in (b" ", b"\t") or first_line.strip(_SPACE) in (b"{", b"[")
        return _Sequence(name, self._limits, head) if several and indented and not closed else lines


class _Structure(NamedTuple):
    """Of the brackets outside strings, and of those commas there that are in no bracket."""

    places: Indices
    depths: Indices
    """After each."""
    kinds: Indices


def _structure(data: bytes, deepest: int | None = None) -> _Structure:
    """Only the brackets and commas at depth 0 and below are kept, and the last bracket. It stops
    at the first that is past `deepest`."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    found, quotes, depth = [np.empty((3, 0), np.int64)], 0, 0
    for start in range(0, len(data), _STEP):  # or a long record would take many times its size
        kinds = np.frombuffer(data[start : start + _STEP].translate(_KINDS), np.uint8)
        places = np.flatnonzero(kinds)
        if not len(kinds := kinds[places]):
            continue
        counts = quotes + np.cumsum(kinds == _QUOTE)
        outside = (counts % 2 == 0) & (kinds != _QUOTE)
        places, kinds, quotes = places[outside], kinds[outside], int(counts[-1])
        depths = depth + np.cumsum((kinds == _OPEN).astype(np.int64) - (kinds == _CLOSE))
        keep = depths <= 0
        keep[-1:] = True
        if deepest is not None and (deep := np.flatnonzero(depths > deepest)).size:
            keep[deep[0]], keep[deep[0] + 1 :] = True, False
        found.append(np.stack([start + places[keep], depths[keep], kinds[keep]]))
        depth = int(depths[keep][-1]) if len(depths) else depth
        if deepest is not None and depth > deepest:
            break
    return _Structure(*np.concatenate(found, axis=1))


class _Lines(TextRecords):
    def split(self, data: bytes, number: int, final: bool) -> Cut:
        cut = without_blanks(data, super().split(data, number, final), _SPACE)
        if final and len(cut.starts) and cut.stops[-1] == len(data):
            last = data[cut.starts[-1] :]
            depths = _structure(last).depths
            if len(depths) and depths[-1] > 0:
                problem = "the file is truncated: its last line is cut short"
                return Cut(cut.starts[:-1], cut.stops[:-1], int(cut.starts[-1]), problem)
        return cut

    def parse(self, record: bytes) -> dict[Any, Any]:
        return as_sample(parse_json(record, self.limits))


def parse_json(record: bytes, limits: Limits) -> Any:
    deepest = limits.depth
    if len(record) > deepest and record.count(b"[") + record.count(b"{") > deepest:
        depths = _structure(record, deepest).depths
        if len(depths) and depths[-1] > deepest:
            raise ValueError(limits.too_deep())
    try:
        return json.loads(decode(record).removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno} of it, " * (error.lineno > 1) + f"column {error.colno}"
        raise ValueError(f"it is not valid JSON, or is cut short: {error.msg} ({place})") from None


class _Sequence(_Lines):
    """Objects one after another, each on any number of lines."""

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        places, depths, kinds = _structure(data, self.limits.depth)
        stops = places[(depths <= 0) & (kinds == _CLOSE)] + 1
        starts = [_skip_space(data, start) for start in [0, *stops.tolist()]]
        used, problem = starts.pop(), None
        if len(depths) and depths[-1] > self.limits.depth:
            problem = self.limits.too_deep()
        elif final and used < len(data):
            problem = "the file is truncated: its last value is cut short"
        return Cut(starts, stops, used, problem)


class _Array(_Lines):
    def __init__(self, name: str, limits: Limits, head: bytes) -> None:
        super().__init__(name, limits, head)
        bracket = _skip_space(head, self.start.offset)
        self._opened = head[bracket : bracket + 1] == b"["
        self.start = Place(
            0, bracket + self._opened, 1 + head.count(self.newline or 10, 0, bracket)
        )

    def where(self, place: Place) -> str:
        return f"{self.name}, item {place.number} on line {place.line}"

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        if not self._opened:
            return Cut([], [], 0, "it is not a JSON array. Leave out array=True")
        places, depths, kinds = _structure(data, self.limits.depth)
        end = int(places[depths < 0][0]) if (depths < 0).any() else None
        commas = (depths == 0) & (kinds == _COMMA) & (places < (len(data) if end is None else end))
        stops = places[commas].tolist()
        starts = [_skip_space(data, start) for start in [0, *(stop + 1 for stop in stops)]]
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
        elif _NOT_SPACE.search(data, end + 1):
            problem = "more follows the array. If each line is a record, pass array=False"
        elif used == end and (number or stops):
            problem = "there is no value after the last comma"
        elif final:
            return Cut(starts + [used] * (used < end), stops + [end] * (used < end), len(data))
        return Cut(starts, stops, used, problem)


def _skip_space(data: bytes, start: int) -> int:
    found = _NOT_SPACE.search(data, start)
    return found.start() if found else len(data)
