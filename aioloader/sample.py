"""What a sample may hold, and how to find its parts."""

import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Path: TypeAlias = tuple[Hashable, ...]
"""The keys that lead from a sample to one of its values. Empty for a bare value."""

IMAGE_MODES = ("RGB", "L", "RGBA", None)
UNKNOWN_SAMPLE_BYTES = 32 * 1024 * 1024
"""What a sample is taken to need until one has been measured."""
SIZE_MEMORY = 0.98
"""How much of a large sample's size is still expected after each smaller one."""
MOST_PARKED = 16_384
"""Behind a stalled sample. Without it, tiny ones would be read without end."""
ENCODED, LINKED = 0b01, 0b11
"""What a sample awaits: decoding, or first the bytes of a remote file. See `stages.links`."""


@dataclass(slots=True, eq=False)  # Lightning can't change the precision of a frozen one
class Audio:
    """Decoded sound: float32 `samples` as channels x frames, with a leading axis in a batch."""

    samples: Array
    sample_rate: int

    def to(self, *where: Any, **options: Any) -> "Audio":
        """For `output="torch"`: as a tensor's `to`. Lightning moves a batch by calling it."""
        move = getattr(self.samples, "to", None)
        return self if move is None else Audio(move(*where, **options), self.sample_rate)


class WrapsArray:
    """A value that passes for the array that it holds, under `np.asarray` and in size."""

    __slots__ = ()

    @property
    def _values(self) -> Array:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def nbytes(self) -> int:
        return self._values.nbytes


@dataclass(slots=True, eq=False)
class Video(WrapsArray):
    """A decoded clip: upright `frames` as THWC, with a leading axis in a batch.

    `timestamps` has each frame's time in seconds. `np.asarray` gives the frames.
    """

    frames: Array
    timestamps: Array

    @property
    def _values(self) -> Array:
        return self.frames

    def to(self, *where: Any, **options: Any) -> "Video":
        """For `output="torch"`: as a tensor's `to`, for the frames. Times stay as they are."""
        move = getattr(self.frames, "to", None)
        return self if move is None else Video(move(*where, **options), self.timestamps)


class Frames(np.ndarray[Any, Any]):
    """The TCHW array that `ToTensor` makes of a clip.

    Its type tells later steps that the first axis is time. The shape can't, for three frames.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return array.view(Frames if array.ndim == 4 else np.ndarray)


def is_clip(value: object) -> bool:
    """False for `Frames` whose axes a user's function has since put in another order."""
    if type(value) is Frames:
        in_order = value.ndim == 4 and abs(value.strides[0]) >= abs(value.strides[1])
        return in_order and value.shape[1] <= 4
    return type(value) is Video


@dataclass(frozen=True, repr=False)
class Encoded:
    """Bytes that the decode stage turns into a value, wherever they sit in a sample.

    For a kind of your own, subclass it and define `decode`. Give it more fields with
    `@dataclass(frozen=True)`.
    """

    # Not `slots=True`, whose pickles would lose the attributes of a plain subclass.
    __slots__ = ("data",)

    data: bytes
    _measured_as: ClassVar[int] = ENCODED

    def decode(self) -> Any:
        """The value that takes its place. It runs on a worker, and an error fails the sample."""
        raise TypeError(f"{type(self).__name__} must define decode(self)")

    def decode_nbytes(self) -> int:
        """About how many bytes `decode` needs at its peak, for `memory_limit`. 0 if unknown.

        It must be quick: read no more than a header.
        """
        return 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The bytes of the built-in kinds are also cropped and saved without a call of `decode`.
        for base in cls.__mro__[1:]:
            built_in = base is not Encoded and base.__module__.startswith("aioloader.")
            if built_in and "decode" in vars(cls):
                raise TypeError(
                    f"{cls.__name__} can't replace the decode of {base.__name__}. Subclass "
                    f"al.Encoded, whose decode may return an {base.__name__}"
                )

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        for name, value in {**(state[0] or {}), **state[1]}.items():
            object.__setattr__(self, name, value)  # it is frozen

    def __post_init__(self) -> None:
        if type(self.data) is not bytes:
            try:
                object.__setattr__(self, "data", bytes(memoryview(self.data)))
            except TypeError:
                given = type(self.data).__name__
                raise TypeError(
                    f"{type(self).__name__} takes a file's bytes, not {given}"
                ) from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.data)} bytes)"


@dataclass(frozen=True, slots=True)
class Stored:
    """A file's bytes on their way to being saved, which nothing decodes."""

    encoded: Encoded


def is_pil_image(value: object) -> bool:
    # Nothing can be a Pillow image before Pillow is imported, so don't pay for the import.
    module = sys.modules.get("PIL.Image")
    return isinstance(value, getattr(module, "Image", ()))


def is_array_like(value: object) -> bool:
    """True for NumPy arrays and scalars, other libraries' tensors, and Pillow images."""
    return (hasattr(value, "__array__") and hasattr(value, "dtype")) or is_pil_image(value)


def is_plain_array(value: object) -> bool:
    """NumPy's arrays and numbers, but for those with more than values, such as a mask."""
    plain = type(value) in (np.ndarray, np.memmap, Frames)
    return plain or isinstance(value, np.number | np.bool_)


def rebuild_sequence(original: Any, values: Iterable[Any]) -> Any:
    if hasattr(original, "_make"):
        return original._make(values)
    return list(values) if isinstance(original, list) else tuple(values)


def map_values(sample: Any, change: Callable[[Any], Any]) -> Any:
    """A sample of the same structure, with `change` applied to each value in it."""
    if type(sample) in _LEAVES or isinstance(sample, Encoded):  # asking an abstract class is slow
        return change(sample)
    if type(sample) is dict or isinstance(sample, Mapping):
        return {key: map_values(value, change) for key, value in sample.items()}
    if isinstance(sample, tuple | list):
        return rebuild_sequence(sample, (map_values(value, change) for value in sample))
    return change(sample)


def as_fields(sample: Any) -> dict[Any, Any]:
    """For places that hold only rows with names."""
    if isinstance(sample, tuple):
        return dict(
            zip(getattr(sample, "_fields", map(str, range(len(sample)))), sample, strict=True)
        )
    return dict(sample) if isinstance(sample, Mapping) else {"value": sample}


def value_at(sample: Any, path: Path) -> Any:
    for key in path:
        sample = sample[key]
    return sample


def replace_at(sample: Any, path: Path, value: Any) -> Any:
    """A copy of the containers along `path`, with `value` at its end."""
    if not path:
        return value
    if len(path) == 1 and type(sample) is dict:
        return {**sample, path[0]: value}
    changed: Any = dict(sample) if isinstance(sample, Mapping) else list(sample)
    changed[path[0]] = replace_at(sample[path[0]], path[1:], value)
    return changed if isinstance(sample, Mapping) else rebuild_sequence(sample, changed)


_SCALARS = frozenset({int, float, bool, type(None), np.float64, np.float32, np.int32, np.int64})
_STRINGS = frozenset({str, bytes})
_LEAVES = _SCALARS | _STRINGS | {np.ndarray}
_STRING_BYTES = 48
_SCALAR_BYTES = 32
_ARRAY = np.ndarray  # looking it up on the module is slow, since numpy defines __getattr__


def measure(sample: Any) -> tuple[int, int]:
    """About how many bytes a sample holds, and `ENCODED` or `LINKED` if any of it awaits decoding.

    This runs for every sample, so one walk answers both and common types are tested first.
    """
    kind = type(sample)
    if kind is _ARRAY:
        return sample.nbytes, False
    if kind in _SCALARS:
        return _SCALAR_BYTES, False
    if kind is dict:
        values = sample.values()
    elif kind in _STRINGS:
        return _STRING_BYTES + len(sample), False
    elif kind is Audio and type(sample.samples) is _ARRAY:
        return sample.samples.nbytes, False
    elif kind is not tuple and isinstance(sample, Encoded):
        return len(sample.data), sample._measured_as
    elif kind is tuple or isinstance(sample, tuple | list):
        if len(sample) > 8 and (kinds := set(map(type, sample))) <= _SCALARS | _STRINGS:
            if kinds <= _SCALARS:
                return _SCALAR_BYTES * len(sample), False
            letters = sum(map(operator.length_hint, sample))
            return _STRING_BYTES * len(sample) + letters, False
        values = sample
    elif isinstance(sample, Mapping):
        values = sample.values()
    else:
        return _opaque_bytes(sample, depth=2), False

    total = encoded = 0
    for value in values:
        kind = type(value)
        if kind is _ARRAY:
            total += value.nbytes
        elif kind in _SCALARS:
            total += _SCALAR_BYTES
        elif kind in _STRINGS:
            total += _STRING_BYTES + len(value)
        else:
            size, waiting = measure(value)
            total += size
            encoded |= waiting
    return total, encoded


def bytes_behind_views(sample: Any) -> int:
    """The bytes of the larger arrays that a sample's slices keep alive."""
    if isinstance(sample, dict | tuple | list):
        return sum(map(bytes_behind_views, sample.values() if isinstance(sample, dict) else sample))
    return getattr(sample.base, "nbytes", 0) if type(sample) is _ARRAY else 0


def _opaque_bytes(value: Any, depth: int) -> int:
    try:
        if isinstance(size := getattr(value, "nbytes", None), int):
            return size
        if is_pil_image(value):
            return int(value.width * value.height * 4)
        size = sys.getsizeof(value)
        if depth == 0:  # objects may refer to each other, or to the whole dataset
            return size
        names = getattr(value, "__dict__", None) or getattr(value, "__dataclass_fields__", ())
        return size + sum(_opaque_bytes(getattr(value, name, None), depth - 1) for name in names)
    except Exception:  # a sparse tensor's `nbytes` raises, and an estimate must not fail a sample
        return _SCALAR_BYTES
