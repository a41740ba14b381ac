"""The columns that `al.save` writes. The file's metadata has their kinds, and the version."""

import datetime
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import media
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.tagged import from_tagged, to_tagged
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.errors import FormatError
from aioloader.sample import is_plain_array

VERSION = 1

_KEY = b"aioloader"
_SCALARS = {
    bool: "bool",
    int: "int64",
    float: "float64",
    str: "string",
    bytes: "binary",
    datetime.date: "date32",
    datetime.datetime: "timestamp[us]",
}
_FILES = ("Image", "Audio", "Video")
_LARGEST_TENSOR = 2**31 - 1


class Kind(NamedTuple):
    """`detail` is an Arrow type's name, or an image's mode."""

    name: str
    detail: str | None = None
    shape: tuple[int, ...] = ()


_NULL, _JSON, _EMPTY_LIST = Kind("null"), Kind("json"), Kind("list")


def _scalar_type(value: Any) -> str | None:
    """None for what Arrow wouldn't give back as it is."""
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    if type(value) is str and not value.isascii() and max(value) >= "\ud800":
        return None if any("\ud800" <= letter <= "\udfff" for letter in value) else "string"
    return None if getattr(value, "tzinfo", None) else _SCALARS.get(type(value))


def as_cell(value: Any) -> tuple[Kind, Any]:
    if value is None:
        return _NULL, None
    if (encoded := media.as_file(value)) is not None:
        if isinstance(encoded, EncodedImage):
            return Kind("Image", encoded.mode), encoded
        return Kind("Video" if isinstance(encoded, EncodedVideo) else "Audio"), encoded
    if scalar := _scalar_type(value):
        return Kind("scalar", scalar), value
    if (
        type(value) is list
        and len(types := set(map(_scalar_type, value))) <= 1
        and None not in types
    ):
        return Kind("list", next(iter(types), None)), value
    numeric = is_plain_array(value) and value.dtype.kind in "biuf"
    if (
        numeric
        and value.dtype.isnative
        and value.dtype.itemsize <= 8
        and value.size < _LARGEST_TENSOR
    ):
        if isinstance(value, np.generic):
            return Kind("scalar", value.dtype.name), value
        if value.ndim and value.size:
            return Kind("tensor", value.dtype.name, value.shape), np.asarray(value)
        if value.ndim == 1:
            return Kind("ragged", value.dtype.name), np.asarray(value)
    return _JSON, _as_json(value)


def _as_json(value: Any) -> str:
    return json.dumps(to_tagged(value), separators=(",", ":"))


def widened(kind: Kind, other: Kind) -> Kind:
    """The kind of a column that holds both."""
    if kind == other:
        return kind
    if {kind.name, other.name} == {"list"} and _EMPTY_LIST in (kind, other):
        return Kind("list", kind.detail or other.detail)
    present = [one for one in (kind, other) if one != _NULL]
    if len(present) == 1 and present[0].name != "tensor":
        return present[0]
    vectors = all(one.name == "ragged" or len(one.shape) == 1 for one in present)
    return (
        Kind("ragged", present[0].detail)
        if vectors and len({one.detail for one in present}) == 1
        else _JSON
    )


def as_arrow(kind: Kind, cells: Sequence[tuple[Kind, Any]]) -> Any:
    import pyarrow as pa

    values = [value for _, value in cells]
    if kind == _JSON:
        return pa.array(
            [value if own == _JSON else _as_json(value) for own, value in cells], pa.string()
        )
    if kind.name in _FILES:
        files = [value and {"bytes": value.data, "path": None} for value in values]
        return pa.array(files, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    entry = pa.type_for_alias(kind.detail or "null")
    if kind.name != "tensor":
        return pa.array(values, pa.list_(entry) if kind.name in ("list", "ragged") else entry)
    rows = pa.FixedSizeListArray.from_arrays(pa.array(np.stack(values).ravel()), values[0].size)
    if len(kind.shape) == 1:
        return rows
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(entry, kind.shape), rows)


def describe(kinds: Mapping[str, Kind], classes: Sequence[str] | None) -> dict[bytes, str]:
    features: dict[str, Any] = {
        name: {"_type": kind.name} for name, kind in kinds.items() if kind.name in _FILES
    }
    if classes and kinds.get("label") == Kind("scalar", "int64"):
        features["label"] = {"_type": "ClassLabel", "names": list(classes)}
    return {
        _KEY: json.dumps({"version": VERSION, "columns": kinds}),
        b"huggingface": json.dumps({"info": {"features": features}}),
    }


def kinds_in(schema: Any, file: str) -> dict[str, Kind]:
    """Empty for a file that others wrote."""
    try:
        described = json.loads((schema.metadata or {}).get(_KEY, "null"))
        if described and described["version"] != VERSION:
            raise FormatError(
                f"{file} was saved in version {described['version']}, and this aioloader reads "
                f"version {VERSION}. Upgrade aioloader"
            )
        columns = described["columns"] if described else {}
        return {name: Kind(*kind) for name, kind in columns.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError(f"{file}: the description of its columns is damaged") from None


def finisher(kind: Kind | None, stored_type: Any) -> Callable[[Any], Any] | None:
    """A table that was changed since, and kept its metadata, is read by its own types."""
    import pyarrow as pa

    if kind and kind.name == "ragged" and pa.types.is_list(stored_type):
        dtype = pa.nulls(0, stored_type.value_type).to_numpy(zero_copy_only=False).dtype
        return lambda values: None if values is None else np.array(values, dtype)
    if kind and kind.name == "json" and pa.types.is_string(stored_type):
        return lambda text: text and from_tagged(json.loads(text))
    return None
