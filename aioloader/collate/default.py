"""The default collation: the samples' structure, with the sample axis first."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from aioloader.collate.stacking import stack_into
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Audio, Path, Video, is_array_like, rebuild_sequence
from aioloader.targets import is_target

Stacker: TypeAlias = Callable[[Sequence[Any], Allocate], Any]

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}
_ONLY_IN_TORCH = ("torch.bfloat16", "torch.float8")
_RAGGED_ADVICE = " Resize or crop them alike, or pad them with collate_fn=al.PadCollate()."


class MismatchError(ValueError):
    """The first sample and the one at `other` can't share a batch."""

    def __init__(self, what: str, values: tuple[object, object], other: int, advice: str = ""):
        super().__init__(what, values, other, advice)
        self.other = other

    def naming(self, first: object, second: object) -> str:
        what, (expected, found), _, advice = self.args
        return f"{what} {expected} in sample {first}, but {found} in sample {second}.{advice}"

    def __str__(self) -> str:
        return self.naming(0, self.other)


def default_collate(samples: Iterable[Any]) -> Any:
    """Stack arrays, tensors, Pillow images, numbers, `Audio` and `Video`, field by field.

    Python's ints become int64, and its floats float64.
    Strings, bytes, lists, other objects and fields that hold a None stay lists.
    """
    return Collator().collate(list(samples))


@dataclass(frozen=True, slots=True)
class Collator:
    """`stackers` take over the fields at their paths."""

    allocate: Allocate = np.empty
    stackers: Mapping[Path, Stacker] = field(default_factory=dict)
    keeps_channels_last: bool = False
    """Images of the shape CHW in HWC memory then give a batch in NHWC memory."""

    def collate(self, values: Sequence[Any], path: Path = ()) -> Any:
        if not values:
            raise ValueError("can't collate an empty batch")
        if path in self.stackers:
            return self.stackers[path](values, self.allocate)
        types = set(map(type, values))
        if type(None) in types:
            return list(values)
        if types.issubset(_PYTHON_NUMBERS):
            return _stack_numbers(values, types, path)
        if len(types) > 1:
            if types == {str, float} and all(type(v) is str or math.isnan(v) for v in values):
                return list(values)  # pandas marks a gap in text with NaN
            _require_same(path, "is", [_kind(value) for value in values])
        match _kind(values[0]):
            case "a dict":
                fields = columns_of(values, path).items()
                return {key: self.collate(column, (*path, key)) for key, column in fields}
            case "a tuple":
                _require_same(path, "has length", [len(value) for value in values])
                columns = enumerate(zip(*values, strict=True))
                parts = (self.collate(column, (*path, place)) for place, column in columns)
                return rebuild_sequence(values[0], parts)
            case "audio":
                require_one_rate(values, path)
                samples = self.collate([value.samples for value in values], path)
                return Audio(samples, values[0].sample_rate)
            case "a video":
                frames = self.collate([value.frames for value in values], path)
                return Video(frames, self.collate([value.timestamps for value in values], path))
            case "numeric":
                return self._stack_arrays(values, types, path)
        return list(values)

    def _stack_arrays(self, values: Sequence[Any], types: set[type], path: Path) -> Any:
        if len(types) == 1 and isinstance(values[0], np.number | np.bool_):
            return np.array(values)
        if types != {np.ndarray} and str(getattr(values[0], "dtype", "")).startswith(
            _ONLY_IN_TORCH
        ):
            return _stack_in_torch(values, path)
        if types != {np.ndarray} and is_target(values[0]):
            _require_same(path, "has the format", list(map(_box_format, values)))
        arrays = values if types == {np.ndarray} else [as_array(value) for value in values]
        _require_same(path, "has shape", [array.shape for array in arrays], _RAGGED_ADVICE)
        if all(array.dtype.kind in "SU" for array in arrays):  # their dtypes differ by length
            return np.stack(arrays)
        require_one_dtype(arrays, path)
        if self.keeps_channels_last and any(map(_is_channels_last, arrays)):
            pixels = [np.moveaxis(array, -3, -1) for array in arrays]
            batch = self.allocate((len(pixels), *pixels[0].shape), pixels[0].dtype)
            return np.moveaxis(stack_into(batch, pixels), -1, -3)
        return stack_into(self.allocate((len(arrays), *arrays[0].shape), arrays[0].dtype), arrays)


def _box_format(value: Any) -> Any:
    format = getattr(value, "format", None)
    return format and getattr(format, "name", format).lower()


def _is_channels_last(array: Array) -> bool:
    """Whether it has the shape CHW in HWC memory, and that makes a difference."""
    if array.ndim not in (3, 4) or array.flags.c_contiguous:
        return False
    return np.moveaxis(array, -3, -1).flags.c_contiguous


def columns_of(samples: Sequence[Mapping[Any, Any]], path: Path) -> dict[Any, list[Any]]:
    if not samples:
        raise ValueError("can't collate an empty batch")
    keys = samples[0].keys()
    for place, sample in enumerate(samples):
        if sample.keys() != keys:
            raise MismatchError(f"{_name(path)} has the fields", (list(keys), list(sample)), place)
    return {key: [sample[key] for sample in samples] for key in keys}


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a dict"
    if isinstance(value, tuple):
        return "a tuple"
    if isinstance(value, Audio):
        return "audio"
    if isinstance(value, Video):
        return "a video"
    if isinstance(value, str | bytes):  # NumPy's own strings are array-like too
        return "not numeric"
    return "numeric" if isinstance(value, int | float) or is_array_like(value) else "not numeric"


def as_array(value: Any) -> Array:
    if getattr(value, "requires_grad", False):
        value = value.detach()
    return np.asarray(value, _PYTHON_NUMBERS.get(type(value)))


def _stack_in_torch(tensors: Sequence[Any], path: Path) -> Any:
    _require_same(path, "has shape", [np.shape(tensor) for tensor in tensors], _RAGGED_ADVICE)
    _require_same(path, "has dtype", [getattr(tensor, "dtype", None) for tensor in tensors])
    return sys.modules["torch"].stack(list(tensors)).detach()


def _stack_numbers(values: Sequence[Any], types: set[type], path: Path) -> Array:
    widest = next(kind for kind in (float, int, bool) if kind in types)
    try:
        return np.array(values, _PYTHON_NUMBERS[widest])
    except OverflowError:
        largest = max(values, key=abs)
        raise ValueError(
            f"{_name(path)} holds {largest}, which is too large for int64. Make it a string."
        ) from None


def require_one_rate(clips: Sequence[Audio], path: Path) -> None:
    _require_same(path, "has sample rate", [clip.sample_rate for clip in clips])


def require_one_dtype(arrays: Sequence[Array], path: Path) -> None:
    _require_same(path, "has dtype", [array.dtype for array in arrays])


def _require_same(path: Path, verb: str, traits: list[Any], advice: str = "") -> None:
    if traits.count(traits[0]) != len(traits):
        other = next(place for place, trait in enumerate(traits) if trait != traits[0])
        raise MismatchError(f"{_name(path)} {verb}", (traits[0], traits[other]), other, advice)


def _name(path: Path) -> str:
    if not path:
        return "the value"
    return "field " + ".".join(f'"{key}"' if isinstance(key, str) else str(key) for key in path)
