"""Whole columns of a dataset, read from no more than they depend on. All of it blocks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioloader.codecs.decode import decode_sample
from aioloader.datasets.context import Gatherable
from aioloader.datasets.exploring.lineage import Descent, Lineage, trace
from aioloader.datasets.exploring.scan import Scan, Share
from aioloader.errors import ColumnError
from aioloader.sample import Array, Audio, Encoded, Indices, is_array_like, is_pil_image, measure

BARE = "value"
"""The one field of a sample that is neither a dict nor a tuple."""

_MOST_LISTED = 40
_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)

Values: TypeAlias = Array | list[Any]


def fields_of(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, dict | Mapping):
        return sample
    if isinstance(sample, tuple):
        return dict(zip(getattr(sample, "_fields", range(len(sample))), sample, strict=True))
    return {BARE: sample}


def _no_such_field(name: Any, fields: Sequence[Any]) -> ColumnError:
    hint = ". A folder gives it with paths=True" * (name == "path")
    more = " and more" * (len(fields) > _MOST_LISTED)
    return ColumnError(
        f"the samples have no field {name!r}. They have {list(fields)[:_MOST_LISTED]}{more}{hint}"
    )


def _lineage(route: Any) -> Lineage | None:
    """None where only the samples tell their fields."""
    source, steps = route.source, route.all_steps()
    if (schema := source._schema_of_samples()) is not None:
        return trace(schema, steps)
    return trace(source._names_of_fields(), steps) or None if steps else None


def samples(scan: Scan, share: Share) -> Iterator[tuple[Share, list[Any]]]:
    """Whole and finished, some at a time."""
    if share.route.all_steps():
        yield from scan.finished(share)
        return
    for part, rows in scan.stored(share.route.source, share):
        yield part, _each(part, part.checked(rows.samples(), "fetch"), _decoded, "decode")


def _decoded(value: Any) -> Any:
    return decode_sample(value) if measure(value)[1] else value


def _each(part: Share, values: Values, change: Callable[[Any], Any], stage: str) -> list[Any]:
    changed: list[Any] = []
    try:
        changed.extend(map(change, as_values(values)))
    except Exception as error:
        raise part.failure(len(changed), error, stage) from error
    return changed


def as_values(values: Values) -> list[Any]:
    """In the types that samples have."""
    if isinstance(values, list):
        return values
    pythons = values.ndim == 1 and (values.dtype == np.int64 or values.dtype.kind in "bO")
    return list(values.tolist() if pythons else values)


def _picked(found: list[Any], names: Sequence[Any], seen: dict[Any, None]) -> list[Values]:
    """A sample that lacks a field has None for it."""
    records = list(map(fields_of, found))
    if not all(name in seen for name in names):
        seen.update((name, None) for record in records for name in record)
    return [[record.get(name) for record in records] for name in names]


def _records(part: Share, rows: Gatherable) -> list[Any]:
    """As stored, but for a sample that is encoded whole, and has no fields until it is decoded."""
    found = part.checked(rows.samples(), "fetch")
    whole = any(isinstance(sample, Encoded) for sample in found)
    return _each(part, found, _decoded, "decode") if whole else found


def _stored(
    part: Share, rows: Gatherable, names: Sequence[Any], seen: dict[Any, None]
) -> list[Values]:
    with contextlib.suppress(Exception):  # the samples will tell what is wrong, if anything is
        if (batch := rows.batch(np.empty)) is not None:
            whole = [fields_of(batch)[name] for name in names]
            if all(type(values) is np.ndarray or type(values[0]) is str for values in whole):
                seen.update(dict.fromkeys(names))
                return whole
    columns = _picked(_records(part, rows), names, seen)
    return [_each(part, values, _decoded, "decode") for values in columns]


def _pieces(scan: Scan, share: Share, names: Sequence[Any]) -> Iterator[tuple[Share, list[Values]]]:
    source, lineage = share.route.source, _lineage(share.route)
    if lineage is not None and source._schema_of_samples() is not None:
        for name in names:
            if name not in lineage:
                raise _no_such_field(name, list(lineage))
    if not share.route.all_steps():
        lineage = {name: Descent(name) for name in names}
    descents = [descent for name in names if (descent := (lineage or {}).get(name))]
    seen: dict[Any, None] = {}
    if len(descents) < len(names):
        stored = list(names)
        for part, found in scan.finished(share):
            yield part, _picked(found, names, seen)
    else:
        stored = [descent.stored for descent in descents]
        with scan.opened(source._narrowed_to_fields(list(dict.fromkeys(stored)))) as narrow:
            for part, rows in scan.stored(narrow, share):
                columns = list(zip(_stored(part, rows, stored, seen), descents, strict=True))
                if any(descent.needs_sample(values) for values, descent in columns):
                    for some, found in scan.finished(part):
                        yield some, _picked(found, names, {})
                    continue
                yield (
                    part,
                    [
                        _each(part, values, descent.finish, "transform")
                        if descent.steps
                        else values
                        for values, descent in columns
                    ],
                )
    for name in stored:
        if len(share.rows) and name not in seen:
            raise _no_such_field(name, list(seen))


def read_columns(scan: Scan, names: Sequence[Any]) -> dict[Any, Array]:
    """Each with a row for each sample."""
    places: list[Indices] = []
    pieces: list[list[Array]] = [[] for _ in names]
    for share in scan.shares():
        for part, columns in _pieces(scan, share, names):
            places.append(part.places)
            for arrays, values in zip(pieces, columns, strict=True):
                arrays.append(_as_array(values))
    if not places:
        return {name: np.empty(0, object) for name in names}
    order = np.concatenate(places).argsort(kind="stable")
    return {name: _joined(arrays)[order] for name, arrays in zip(names, pieces, strict=True)}


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _as_array(values: Values) -> Array:
    """Numbers, and arrays of one shape, are stacked. Anything else is an object."""
    if isinstance(values, np.ndarray):
        return values
    types = set(map(type, values))
    if all(issubclass(kind, _NUMBERS) for kind in types):
        array = np.array(values)
        # Python's integers become floats if some need uint64.
        return _objects(values) if types == {int} and array.dtype.kind == "f" else array
    if len(types) == 1 and is_array_like(values[0]):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return np.stack([np.asarray(value) for value in values])
    return _objects(values)


def _joined(arrays: list[Array]) -> Array:
    kinds = {array.dtype.kind for array in arrays}
    signs_differ = kinds == {"i", "u"} and any(array.dtype == np.uint64 for array in arrays)
    alike = len(kinds) == 1 or (kinds <= set("iuf") and not signs_differ)
    if alike and len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    return _objects([value for array in arrays for value in as_values(array)])


def _is_media(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_media, value[:1]))
    pixels = is_array_like(value) and value.ndim >= 3
    return pixels or isinstance(value, Audio) or is_pil_image(value) or bool(measure(value)[1])


def known_media(route: Any) -> list[Any]:
    """The fields that come from media, as far as is known without reading a sample."""
    schema, lineage = route.source._schema_of_samples(), _lineage(route)
    if schema is None or lineage is None:
        return []
    return [
        name for name, descent in lineage.items() if schema.get(descent.stored if descent else name)
    ]


def _fields_and_media_of_first(scan: Scan, first: Share) -> tuple[list[Any], list[Any]]:
    source, fields, media = first.route.source, [], []
    if first.route.all_steps():
        found = [sample for _, some in scan.finished(first) for sample in some]
    else:
        if not source._calls_users_code():  # it may know of more fields than the first has
            fields, media = source._names_of_fields(), list(source._fields_declared_media())
        others = [name for name in fields if name not in media]
        with scan.opened(source._narrowed_to_fields(others) if media else source) as narrow:
            found = [one for stored in scan.stored(narrow, first) for one in _records(*stored)]
    for record in map(fields_of, found):
        fields = [*fields, *record]
        media += [name for name in record if _is_media(record[name])]
    return fields, media


def plain_fields(scan: Scan) -> list[Any]:
    """All but images and audio. Where no schema tells, the first sample does."""
    names: dict[Any, None] = {}
    for share in scan.shares():
        source, lineage = share.route.source, _lineage(share.route)
        if source._schema_of_samples() is not None and lineage is not None:
            fields, media = list(lineage), known_media(share.route)
        else:
            fields, media = _fields_and_media_of_first(scan, share.part(0, 1))
        names |= dict.fromkeys(name for name in fields if name not in media)
    return list(names)
