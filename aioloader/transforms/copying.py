"""Copies that keep a source's samples from code that changes them in place.

Unlike `copy.deepcopy`, this copies only data. A handle, a lock or a future stays the same object.
"""

import copy
import dataclasses
import functools
import types
from collections import UserDict
from typing import Any

import numpy as np

from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.sample import Encoded, is_pil_image, rebuild_sequence

IMMUTABLE = frozenset(
    {int, float, bool, str, bytes, type(None), EncodedImage, EncodedAudio}
    | {np.float64, np.float32, np.int64, np.int32}
)
_OBJECT_DEPTH = 2  # objects may refer to each other, or to the whole dataset
_ARRAY = np.ndarray


def is_users(code: Any) -> bool:
    """False for a function or an iterable of ours or of Python's, which changes no sample."""
    while isinstance(code, functools.partial):
        code = code.func
    module = str(getattr(code, "__module__", None))
    return not (module.startswith("aioloader.") or code is list)


def unshared(value: Any, depth: int = _OBJECT_DEPTH) -> Any:
    """An equal value, through which the original can't be changed."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is _ARRAY and not value.dtype.hasobject:
        return value.copy("K") if value.flags.writeable else value
    if kind is dict:
        return {k: v if type(v) in IMMUTABLE else unshared(v, depth) for k, v in value.items()}
    if isinstance(value, _ARRAY):
        return _copy_of_array(value, depth)
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        plain = IMMUTABLE.issuperset(map(type, value))
        return rebuild_sequence(value, value if plain else [unshared(v, depth) for v in value])
    if isinstance(value, dict | UserDict):
        return _copy_of_mapping(value, depth)
    if isinstance(value, set | bytearray | list | np.void):
        return copy.copy(value)
    if _is_tensor(value):
        return value.clone()
    if is_pil_image(value):
        return _copy_of_image(value)
    if kind.__module__.startswith("pandas") and hasattr(value, "iloc"):
        return value.copy()
    return _copy_of_record(value, depth - 1) if depth and _is_record(value) else value


def with_lists_unshared(batch: Any) -> Any:
    """Collating copies what it stacks, and leaves the samples' other values in lists."""
    if type(batch) is dict:
        return {key: with_lists_unshared(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return rebuild_sequence(batch, map(with_lists_unshared, batch))
    return unshared(batch) if type(batch) is list else batch


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "__torch_function__") and hasattr(value, "clone")


def _copy_of_array(array: Any, depth: int) -> Any:
    if not array.flags.writeable:  # it may be a map of a whole file
        return array
    made = array.copy("K")
    if made.dtype == object:
        for place, part in np.ndenumerate(array):
            made[place] = unshared(part, depth)
    return made


def _copy_of_mapping(mapping: Any, depth: int) -> Any:
    try:
        made = copy.copy(mapping)
        for key, part in mapping.items():
            made[key] = unshared(part, depth)
    except Exception:  # a subclass that is frozen, or can't be copied
        return mapping
    return made


def _copy_of_image(image: Any) -> Any:
    if getattr(image, "is_animated", False):  # a copy has one frame
        return image
    made = image.copy()
    vars(made).update(format=image.format, filename=getattr(image, "filename", ""))
    return made


def _attributes(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return dict(getattr(value, "__dict__", ()))


def _is_record(value: Any) -> bool:
    """An object that is there for its fields: a dataclass, a namespace, or one with arrays."""
    if callable(value) or isinstance(value, Encoded | types.ModuleType):
        return False
    if hasattr(type(value), "__del__") or hasattr(type(value), "close"):
        return False
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        return True
    return any(isinstance(v, _ARRAY) or _is_tensor(v) for v in _attributes(value).values())


def _copy_of_record(record: Any, depth: int) -> Any:
    try:
        made = copy.copy(record)
    except Exception:
        return record
    for name, part in _attributes(record).items():
        object.__setattr__(made, name, unshared(part, depth))  # it may be frozen
    return made
