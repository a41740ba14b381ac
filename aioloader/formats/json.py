"""`JsonDataset`: JSON Lines, and JSON arrays."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from aioloader import arguments
from aioloader.errors import FormatError
from aioloader.formats.json_records import JsonArray, JsonLines, JsonSequence
from aioloader.formats.json_structure import SPACE, find_array, structure
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import HEAD_BYTES, MAX_RECORD_BYTES
from aioloader.formats.records.floats import UntypedDataset
from aioloader.formats.records.one_object import keys_of, refuse_rows_in_one_object
from aioloader.formats.records.part import RecordPart
from aioloader.formats.records.records import MAX_DEPTH, Records
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import ManifestOptions, Source
from aioloader.formats.shared.part import Position
from aioloader.formats.shared.saved_options import snapshot
from aioloader.storage.files import File

_LINES_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)$")
_LIST = re.compile(rb"\[[ \t]*[^\s{\]]")


class JsonDataset(UntypedDataset):
    """A sample for each line, or for each item of an array.

    Each is what `json.loads` gives, and `{"value": ...}` if that is no dict. In a field that holds
    floats, whole numbers are floats too, and null is NaN. The content tells lines from an array,
    unless `array` does. Where a file is one object that holds its rows, `field` is their key, or a
    list of the keys that lead to them. `floats` names fields that are floats, however they start.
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
        field: str | Sequence[str] | None = None,
        allow_empty: bool = False,
        floats: Sequence[str] = (),
        **options: Unpack[ManifestOptions],
    ) -> None:
        limits: Any = {"max_record_bytes": max_record_bytes, "max_depth": max_depth}
        super().__init__(
            source, floats, encoding=encoding, allow_empty=allow_empty, **limits, **options
        )
        self._saved_options |= snapshot(
            array=array,
            encoding=encoding,
            max_record_bytes=max_record_bytes,
            max_depth=max_depth,
            field=field,
            allow_empty=allow_empty,
            floats=floats,
        )
        self._array = None if array is None else arguments.flag("array", array)
        self._keys = keys_of(field, array)

    def _recipe(self) -> object:
        return self._array, self._keys, self._projection

    def _records(self, content: Content, first: Any) -> Records:
        name, head = content.file.name, content.head(HEAD_BYTES)
        lines = JsonLines(name, self._limits, head)
        if self._keys and head:
            try:
                offset, feeds = find_array(content.chunks(0), self._keys, self._limits)
            except ValueError as error:
                raise FormatError(f"{name}: {error}") from None
            return JsonArray(
                name, self._limits, head, Position(0, offset, 1 + feeds), len(self._keys)
            )
        text = head[lines.start.offset :].lstrip(SPACE)
        first_line, _, rest = text.partition(bytes([lines.newline or 10]))
        several = bool(rest.strip(SPACE))
        depths = structure(first_line).depths
        closed = not len(depths) or depths[-1] <= 0
        of_lists = _is_named_as_lines(content.file) and _LIST.match(text)
        is_array = text[:1] == b"[" and not (closed and several) and not of_lists
        if head and (is_array if self._array is None else self._array):
            return JsonArray(name, self._limits, head)
        # One damaged line must not pass for the start of an indented value.
        indented = rest[:1] in (b" ", b"\t") or first_line.strip(SPACE) in (b"{", b"[")
        in_sequence = several and indented and not closed
        return JsonSequence(name, self._limits, head) if in_sequence else lines

    def _open_first(self, files: Iterator[File]) -> RecordPart:
        opened = [next(files)]
        if self._array is None and self._keys is None and not _is_named_as_lines(opened[0]):
            opened += refuse_rows_in_one_object(self._open_part(opened[0], None), files)
        return super()._open_first(itertools.chain(opened, files))


def _is_named_as_lines(file: File) -> bool:
    return _LINES_NAME.search(sources.name_of(file.location)) is not None
