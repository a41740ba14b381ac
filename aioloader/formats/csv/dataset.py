"""`CsvDataset`."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

from aioloader import arguments
from aioloader.errors import FormatError
from aioloader.formats.csv import column_types
from aioloader.formats.csv.heading import Hints
from aioloader.formats.csv.rows import CsvRecords, Options
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import HEAD_BYTES, MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.part import RecordPart
from aioloader.formats.shared import projection
from aioloader.formats.shared.dataset import ManifestOptions, Source
from aioloader.formats.shared.saved_options import snapshot
from aioloader.storage.files import File

_FEWEST_LINES = 4
_BYTES_FOR_BLANKS = 4 * 1024 * 1024


class CsvDataset(RecordDataset):
    """A sample for each row. A column is int, float, bool or str, whichever loses nothing.

    The delimiter, the header and the decimal mark are found from the content. Where that leaves a
    doubt, the error names the option that settles it. docs/csv.md explains each.
    """

    _format = "CSV"
    _endings = re.compile(r"\.(csv|tsv|tab|psv)$")
    _whole_blocks_are_faster = True

    def __init__(
        self,
        source: Source,
        *,
        types: Mapping[str, type] | type | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8",
        header: Literal["auto"] | bool | int | Sequence[str] | None = "auto",
        names: Sequence[str] | None = None,
        footer: bool | None = None,
        quotechar: str | None = "auto",
        decimal: Literal[".", ","] | None = None,
        missing: Sequence[str] = (),
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        allow_empty: bool = False,
        **options: Unpack[ManifestOptions],
    ) -> None:
        super().__init__(
            source,
            encoding=encoding,
            max_record_bytes=max_record_bytes,
            allow_empty=allow_empty,
            **options,
        )
        self._saved_options |= snapshot(
            types=types,
            delimiter=delimiter,
            encoding=encoding,
            header=header,
            names=names,
            footer=footer,
            quotechar=quotechar,
            decimal=decimal,
            missing=missing,
            max_record_bytes=max_record_bytes,
            allow_empty=allow_empty,
        )
        doubts_quotes = quotechar == "auto"
        quotechar = '"' if doubts_quotes else quotechar
        if delimiter is not None and delimiter == quotechar:
            raise ValueError("delimiter and quotechar must differ")
        if not isinstance(header, str | int | None):
            if names is not None:
                raise ValueError("header and names are both lists of names: pass only one")
            names, header = list(header), False
        hints = Hints(
            _character("delimiter", delimiter),
            _character("quotechar", quotechar),
            _header(header),
            projection.names("names", names),
            tuple(map(str, projection.names("missing", missing) or ())),
        )
        self._options = Options(
            hints,
            column_types.parse_types(types),
            None if footer is None else arguments.flag("footer", footer),
            arguments.choice("decimal", decimal, (None, ".", ",")),
            doubts_quotes,
        )

    def _recipe(self) -> object:
        if (conversions := self._conversions) and (
            texts := (*conversions.media, *conversions.dates)
        ):
            return self._options, self._projection, texts
        return self._options, self._projection

    def _records(self, content: Content, first: CsvRecords | None) -> CsvRecords:
        header, size = self._options.hints.header, HEAD_BYTES
        wanted = _FEWEST_LINES + (header if isinstance(header, int) else 0)
        while len(head := content.head(size)) == size:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1]
            if len(head.splitlines()) >= wanted or (head and size > self._limits.record_bytes):
                break
            if size > self._limits.record_bytes:
                raise FormatError(f"{content.file.name}, line 1: {self._limits.too_large()}")
            size = min(4 * size, self._limits.record_bytes + HEAD_BYTES)
        records = CsvRecords(
            content.file.name, self._limits, head, self._options, self._projection, first
        )
        if (conversions := self._conversions) is not None:
            records.expect(
                conversions.numbers_among(records.choice.stored, self._asked_projection),
                [*conversions.media, *conversions.dates],
            )
        return records

    def _open_first(self, files: Iterator[File]) -> RecordPart:
        file = next(files)
        if file.size or not self._allow_empty:
            return self._open_part(file, None)
        with_header = (self._open_part(other, None) for other in files if other.size)
        return self._open_part(file, next(with_header, None))

    def _settle(self, parts: Sequence[RecordPart]) -> None:
        files: list[Any] = [part.records for part in parts]
        kinds = _kinds(files, whole=True)
        for records in files:
            records.read_as(kinds, whole_file=True)

    def _open_for_stream(self, files: Iterator[File], first: Any) -> RecordPart:
        """The types are those of the first rows, the same on every rank and after a resume."""
        if first is None:
            searched, files = itertools.tee(files)
            part, _ = self._open_first(searched), next(files)
        else:
            part = self._open_part(next(files), first)
        records: Any = part.records
        if first is not None:
            _survey_start(part, HEAD_BYTES)
            records.read_as(first.records.kinds, whole_file=False)
            return part
        others = (self._open_part(file, part) for file in files)
        with_rows = (
            p for p in itertools.chain([part], others) if _survey_start(p, _BYTES_FOR_BLANKS)
        )
        records.read_as(_kinds([next(with_rows, part).records], whole=False), whole_file=False)
        return part


def _survey_start(part: RecordPart, most_bytes: int) -> bool:
    """Gives whether it has rows. It goes on to `most_bytes` if a column has no value yet."""
    records: Any = part.records
    found = part.survey_start(HEAD_BYTES)
    if found and records.has_blank_column and most_bytes > HEAD_BYTES:
        part.survey_start(most_bytes)
    return found


def _kinds(files: Sequence[Any], whole: bool) -> dict[str, type]:
    first, spellings, kinds = files[0], [records.spellings() for records in files], {}
    kept, features = {*first.choice.kept, first.choice.label}, first.features
    if first.choice.features is None:  # any are joined later, and so are kept only till then
        kept -= features
    for name in spellings[0]:
        kind = column_types.widest([found[name].kind for found in spellings])
        if kind is float and not all(records.is_exact_as_float(name) for records in files):
            kind = str
        if name in features and kind is not bool:
            kind = kind if kind is int and (whole or name in kept) else float
        kinds[name] = first.declared.get(name, kind)
    return kinds


def _character(option: str, value: Any) -> str | None:
    if value is not None and not (
        isinstance(value, str) and re.fullmatch(r"[\t\x01-\x08\x0e-\x7e]", value)
    ):
        raise ValueError(f"{option} must be one ASCII character or None, not {value!r}")
    return value


def _header(header: Any) -> Literal["auto"] | bool | int:
    if header is None or isinstance(header, bool):
        return bool(header)
    if isinstance(header, str):
        arguments.choice("header, if text,", header, ["auto"])
        return "auto"
    return arguments.integer("header", header, minimum=0)
