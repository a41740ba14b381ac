"""`JsonDataset`: JSON Lines, and JSON arrays."""

import contextlib
import itertools
import json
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
from aioloader.formats.records.part import RecordPart
from aioloader.formats.records.records import MAX_DEPTH, Records
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import Source, TableOptions
from aioloader.formats.shared.part import Place
from aioloader.storage.files import File

_LINES_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)$")
_LIST = re.compile(rb"\[[ \t]*[^\s{\]]")
_MOST_OFFERED = 5


class JsonDataset(UntypedDataset):
    """A sample for each line, or for each item of an array.

    Each is what `json.loads` gives, and `{"value": ...}` if that is no dict. In a field that holds
    floats, whole numbers are floats too, and null is NaN. The content tells lines from an array,
    unless `array` does. Where a file is one object that holds its rows, `field` is their key, or a
    list of the keys that lead to them.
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
        **options: Unpack[TableOptions],
    ) -> None:
        limits: Any = {"max_record_bytes": max_record_bytes, "max_depth": max_depth}
        super().__init__(source, encoding=encoding, allow_empty=allow_empty, **limits, **options)
        self._array = None if array is None else arguments.flag("array", array)
        keys = [field] if isinstance(field, str) else field
        if keys is not None and not (
            isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
        ):
            raise TypeError(f"field must be a key or a list of keys, not {field!r}")
        if keys and array is False:
            raise ValueError("field names an array, so it can't go with array=False")
        self._keys = None if keys is None else tuple(keys)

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
            return JsonArray(name, self._limits, head, Place(0, offset, 1 + feeds), len(self._keys))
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
            doubt = _doubt_about_one_object(self._open_part(opened[0], None))
            if doubt is not None:
                opened += itertools.islice(files, 1)
                if len(opened) == 1:  # among several files, each may well be one sample
                    raise FormatError(f"{opened[0].name} is one object, which {doubt}")
        return super()._open_first(itertools.chain(opened, files))


def _is_named_as_lines(file: File) -> bool:
    return _LINES_NAME.search(sources.name_of(file.location)) is not None


def _doubt_about_one_object(part: RecordPart) -> str | None:
    """None unless the file is one object, and that seems to hold a table."""
    if isinstance(part.records, JsonArray):
        return None
    with contextlib.suppress(FormatError, ValueError, RecursionError):  # reading reports these
        records = (record for spans, _ in part.in_sequence() for record in spans.records())
        [record] = itertools.islice(records, 2)
        if record.lstrip(SPACE).startswith(b"{"):
            return _table_in(part.records.parse(record))
    return None


def _table_in(value: dict[str, Any]) -> str | None:
    as_it_is = "array=False for the object as one sample"
    if found := list(itertools.islice(_lists_of_rows(value, ()), _MOST_OFFERED)):
        offers = (f"field={json.dumps(k[0] if len(k) == 1 else k)} for {n}" for k, n in found)
        return f"seems to hold rows. Pass {', or '.join(offers)} samples, or {as_it_is}"
    # As pandas writes a frame by default, a dict of columns, or records under their ids.
    parts = list(value.values())
    sizes = {len(part) if type(part) in (list, dict) else 0 for part in parts}
    if len(parts) > 1 and len(sizes) == 1 and min(sizes) > 1:
        return (
            "seems to hold a table by column or by key. Write it as an array of rows (in pandas, "
            f'orient="records"), or pass {as_it_is}'
        )
    return None


def _lists_of_rows(
    value: dict[str, Any], keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], int]]:
    """The keys and the length of each list of objects, or of several lists."""
    for key, part in value.items():
        if type(part) is dict:
            yield from _lists_of_rows(part, (*keys, key))
        elif type(part) is list:
            kinds = set(map(type, part))
            if dict in kinds or (len(part) > 1 and (list in kinds or len(value) == 1)):
                yield (*keys, key), len(part)
