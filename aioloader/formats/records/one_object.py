"""A source that is one object, which may be one sample or may hold the rows."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from aioloader.errors import FormatError
from aioloader.formats.records.floats import UntypedRecords
from aioloader.formats.records.part import RecordPart
from aioloader.storage.files import File

_MOST_OFFERED = 5


def keys_of(field: str | Sequence[str] | None, array: bool | None) -> tuple[str, ...] | None:
    """The keys that `field=` names."""
    keys = [field] if isinstance(field, str) else field
    if keys is not None and not (
        isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
    ):
        raise TypeError(f"field must be a key or a list of keys, not {field!r}")
    if keys and array is False:
        raise ValueError("field names an array, so it can't go with array=False")
    return None if keys is None else tuple(keys)


def refuse_rows_in_one_object(first: RecordPart, others: Iterator[File]) -> list[File]:
    """Gives those of the other files that it took to tell."""
    if (doubt := _doubt(first)) is None:
        return []
    if taken := list(itertools.islice(others, 1)):  # among several files, each may be one sample
        return taken
    raise FormatError(f"{first.file.name} is one object, which {doubt}")


def _doubt(part: RecordPart) -> str | None:
    """None unless the file is one object, and that seems to hold a table."""
    assert isinstance(part.records, UntypedRecords)
    if part.records.in_array:
        return None
    with contextlib.suppress(FormatError, ValueError, RecursionError):  # reading reports these
        records = (record for spans, _ in part.in_sequence() for record in spans.records())
        [record] = itertools.islice(records, 2)
        if part.records.is_object(record):
            return _table_in(part.records.parse(record))
    return None


def _table_in(value: dict[str, Any]) -> str | None:
    as_it_is = "array=False for the object as one sample"
    if found := list(itertools.islice(_lists_of_rows(value, ()), _MOST_OFFERED)):
        offers = (f"field={json.dumps(k[0] if len(k) == 1 else k)} for {n}" for k, n in found)
        advice = f"seems to hold rows. Pass {', or '.join(offers)} samples, or {as_it_is}"
        if value.keys() >= {"images", "annotations", "categories"}:
            advice += ". For COCO's images with their objects, use al.CocoDataset(file, root)"
        return advice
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
        if type(key) is not str:
            continue
        if type(part) is dict:
            yield from _lists_of_rows(part, (*keys, key))
        elif type(part) is list:
            kinds = set(map(type, part))
            if dict in kinds or (len(part) > 1 and (list in kinds or len(value) == 1)):
                yield (*keys, key), len(part)
