"""Any sample's value as JSON and back, exactly. Reading it runs no code.

What JSON lacks is written as {"$": [tag, ...]}. Saved pipelines and shards hold this, so changing
it needs a new version of both.
"""

import base64
import dataclasses
import datetime
import decimal
import math
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.media import in_memory
from aioloader.codecs.npy import decode_npy, encode_npy
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.sample import Audio, Stored, Video, is_array_like
from aioloader.targets import TARGETS, as_target, is_rotated, is_target

_TAG = "$"
_PLAIN = frozenset({str, int, bool, type(None)})
_TIMES = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}


def tag(name: str, *parts: Any) -> dict[str, list[Any]]:
    return {_TAG: [name, *parts]}


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _refuse(value: Any) -> Any:
    raise TypeError(f"a {type(value).__name__} can't be saved")


def to_tagged(value: Any, other: Callable[[Any], Any] = _refuse) -> Any:
    """`other` gives the JSON for what this doesn't know."""
    if type(value) in _PLAIN or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        pairs = [(key, to_tagged(part, other)) for key, part in value.items()]
        if _TAG not in value and all(type(key) is str for key in value):
            return dict(pairs)
        return tag("dict", *([to_tagged(key, other), part] for key, part in pairs))
    if isinstance(value, list | tuple):
        parts = [to_tagged(part, other) for part in value]
        return parts if isinstance(value, list) else tag("tuple", *parts)
    leaf = _tagged_leaf(value.encoded if isinstance(value, Stored) else value)
    return other(value) if leaf is None else leaf


def _tagged_leaf(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return tag("bytes", _text(bytes(value)))
    if type(value).__name__ == "MaskedArray":
        raise TypeError("a masked array would lose its mask: save its `filled()` values")
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # pandas's times
        return None if getattr(value, "tzinfo", None) else to_tagged(value.to_numpy())
    if isinstance(value, datetime.datetime) and isinstance(value.tzinfo, zoneinfo.ZoneInfo):
        return tag("zoned", value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold)
    if is_target(value) and not is_rotated(value):
        return tagged_target(as_target(value), to_tagged)
    if isinstance(value, Video):
        return tag("Video", to_tagged(value.frames), to_tagged(value.timestamps))
    if is_array_like(value) and not isinstance(value, type):
        array = np.asarray(value)
        if array.dtype == object:
            return tag("objects", array.shape, to_tagged(array.ravel().tolist()))
        return tag("scalar" if isinstance(value, np.generic) else "array", _text(encode_npy(array)))
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | complex | decimal.Decimal):
        return tag(type(value).__name__, str(value))
    if isinstance(value, datetime.date | datetime.time):
        name = next(name for name, kind in _TIMES.items() if isinstance(value, kind))
        return tag(name, value.isoformat())
    if isinstance(value, datetime.timedelta):
        return tag("timedelta", value.days, value.seconds, value.microseconds)
    if isinstance(value, Audio):
        return tag("Audio", to_tagged(value.samples), int(value.sample_rate))
    if isinstance(value, EncodedImage):
        return tag("EncodedImage", to_tagged(value.data), value.mode)
    if isinstance(value, EncodedVideo):
        return tag("EncodedVideo", to_tagged(in_memory(value).data))
    if isinstance(value, EncodedAudio):
        target = value.sample_rate, value.channels
        return tag("EncodedAudio", to_tagged(value.data), *(target if any(target) else ()))
    return None


def tagged_target(target: Any, describe: Callable[[Any], Any]) -> Any:
    name, kind = next(item for item in TARGETS.items() if isinstance(target, item[1]))
    return tag(name, *(describe(getattr(target, each.name)) for each in dataclasses.fields(kind)))


def _objects(shape: list[int], values: list[Any]) -> Any:
    return np.fromiter(values, object, len(values)).reshape(shape)


def _zoned(time: str, zone: str, fold: int) -> datetime.datetime:
    return datetime.datetime.fromisoformat(time).replace(tzinfo=zoneinfo.ZoneInfo(zone), fold=fold)


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


_MAKERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *pairs: dict(pairs),
    "tuple": lambda *parts: parts,
    "bytes": _bytes,
    "array": lambda text: decode_npy(_bytes(text)),
    "scalar": lambda text: decode_npy(_bytes(text))[()],
    "objects": _objects,
    "float": float,
    "complex": complex,
    "Decimal": decimal.Decimal,
    **{name: kind.fromisoformat for name, kind in _TIMES.items()},  # type: ignore[attr-defined]
    "zoned": _zoned,
    "timedelta": datetime.timedelta,
    "Audio": Audio,
    "Video": Video,
    **TARGETS,
    "EncodedImage": EncodedImage,
    "EncodedAudio": EncodedAudio,
    "EncodedVideo": EncodedVideo,
}


def from_tagged(value: Any, more: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """`more` makes the values of further tags. Any failure is a `ValueError`."""
    if type(value) is list:
        return [from_tagged(part, more) for part in value]
    if type(value) is not dict:
        return value
    if _TAG not in value:
        return {key: from_tagged(part, more) for key, part in value.items()}
    if not (type(value[_TAG]) is list and value[_TAG] and type(value[_TAG][0]) is str):
        raise ValueError(f"it is damaged: {value!r:.60} doesn't say what kind of value it is")
    name, *parts = value[_TAG]
    if (make := _MAKERS.get(name) or (more or {}).get(name)) is None:
        raise ValueError(f"{name!r} is no kind of value that this aioloader knows")
    try:
        return make(*from_tagged(parts, more))
    except (TypeError, ArithmeticError, LookupError) as error:
        raise ValueError(f"the {name} {parts[:1]!r:.60} is damaged: {error}") from None
