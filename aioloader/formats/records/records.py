"""What a format of records defines, and what the shared code hands it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import FormatError
from aioloader.formats.shared.part import Position
from aioloader.formats.shared.projection import Choice
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices

MAX_DEPTH = 100


class Limits(NamedTuple):
    record_bytes: int
    depth: int = MAX_DEPTH

    def too_large(self) -> str:
        return (
            f"it is larger than max_record_bytes={self.record_bytes:,}. Raise that, if it is sound"
        )

    def too_deep(self) -> str:
        return f"it is nested deeper than max_depth={self.depth}. Raise that, if it is sound"


class Cut(NamedTuple):
    """The whole records at the start of some bytes."""

    starts: Any
    stops: Any
    used: int
    """The next call begins here."""
    problem: str | None = None
    """Why nothing can be read from `used` on."""
    needed: int = 0
    """The size of the next record, if it says."""
    keys: list[int] | None = None
    """Records with the same key are pieces of one sample."""
    ended: bool = False
    """No record follows, though the file may go on."""
    further_lines: int = 0
    """How many lines the problem runs on for, after the one at `used`."""
    newlines: Indices | None = None
    """Where the bytes that count lines are, if finding the records showed that."""


class Spans(NamedTuple):
    """Some records' bytes, and where in their file they are."""

    data: bytes
    starts: Indices
    stops: Indices
    numbers: Indices
    offsets: Indices
    lines: Indices

    @property
    def nbytes(self) -> int:
        return len(self.data) + 40 * len(self.starts)

    def records(self, rows: Indices | slice = slice(None)) -> list[bytes]:
        data, bounds = self.data, (self.starts[rows].tolist(), self.stops[rows].tolist())
        return [data[start:stop] for start, stop in zip(*bounds, strict=True)]

    def position(self, row: int) -> Position:
        return Position(int(self.numbers[row]), int(self.offsets[row]), int(self.lines[row]))

    def first(self, count: int) -> "Spans":
        return Spans(self.data, *(values[:count] for values in self[1:]))


class Records:
    """How one file is split and parsed. Any thread may call `parse` and `rows`."""

    start = Position()
    newline: int | None = None
    """The byte by which to count lines, for text."""
    choice: Choice | None = None
    columnar = has_keys = False
    typed = True

    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits

    def reading(self) -> object:
        """As `Part.reading`."""
        return self.choice, self.start

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        """`data` starts at record `number`, or between it and the one before. With `final`, it
        runs to the end of the file, and what is left unused must have a `problem`."""
        raise NotImplementedError

    def parse(self, record: bytes) -> dict[Any, Any]:
        """A `ValueError` says what is wrong with the record."""
        raise NotImplementedError

    def names(self, record: bytes) -> Iterable[Any]:
        """All its fields, chosen or not."""
        return self.parse(record)

    def rows(self, spans: Spans) -> Rows:
        return Parsed(self, spans)

    def where(self, position: Position) -> str:
        if self.newline is not None:
            return f"{self.name}, line {position.line}"
        return f"{self.name}, record {position.number} at byte {position.offset}"

    def unfinished(self, start_of_record: bytes) -> str:
        """The problem with a record that goes on past the limit."""
        return self.limits.too_large()

    def fault_after_records(self, rest: Iterator[bytes]) -> str | None:
        """What is wrong with the bytes that follow a `Cut` that has `ended`."""
        return None

    def key_of(self, start_of_record: bytes) -> str | None:
        """What the sample is called, if it has a name."""
        return None

    def survey(self, spans: Spans) -> None:
        """A scan shows it all the records."""

    @property
    def findings(self) -> Any:
        """What `survey` found, as JSON, to be cached with the index."""
        return None

    @findings.setter
    def findings(self, found: Any) -> None:
        pass


@dataclass(eq=False)
class Parsed:
    """Parsing waits until a sample is wanted: bytes are smaller than objects, and can't change."""

    records: Records
    spans: Spans

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes

    def samples(self, rows: Indices) -> list[Any]:
        parse, choice, samples = self.records.parse, self.records.choice, []
        for row, record in zip(rows.tolist(), self.spans.records(rows), strict=True):
            sample: Any
            try:
                sample = parse(record) if choice is None else choice.sample(parse(record))
            except (ValueError, RecursionError) as error:
                sample = FormatError(f"{self.records.where(self.spans.position(row))}: {error}")
            samples.append(sample)
        return samples

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        raise TypeError("records are not columnar")


def as_sample(value: Any) -> dict[Any, Any]:
    return value if type(value) is dict else {"value": value}


def find_byte(data: bytes, byte: int) -> Indices:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte)
