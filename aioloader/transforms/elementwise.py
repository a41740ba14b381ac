"""Element-wise steps. Each states its arithmetic once, for the reference and the fused pass."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.sample import Array, Audio, Frames, is_array_like, is_clip, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.fitting import Axis, summarise
from aioloader.transforms.formula import Formula, parse_formula
from aioloader.transforms.frames import as_frames, holds_clip, with_frames
from aioloader.transforms.layouts import as_image, looks_channels_last, white_of

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_FLOAT32 = np.dtype(np.float32)
_LARGEST_FLOAT32_OFFSET = 2**16
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


class Arithmetic(NamedTuple):
    symbol: str
    operand: Array


Operation: TypeAlias = Arithmetic | Formula


def float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Floats keep their dtype, and integers become float32."""
    return dtype.newbyteorder("=") if dtype.kind == "f" else _FLOAT32


def needs_float64(dtype: np.dtype[Any], operations: Sequence[Operation]) -> bool:
    """As float32, timestamps a minute apart are equal, so their offset must come off first."""
    if dtype.kind not in "iu" or dtype.itemsize <= 2:
        return False
    offsets = (op.operand for op in operations if isinstance(op, Arithmetic) and op.symbol in "+-")
    return any(abs(offset).max() > _LARGEST_FLOAT32_OFFSET for offset in offsets)


def numbers(name: str, value: ArrayLike) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not array.size:
        raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}")
    array = array.astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {value!r}")
    array.flags.writeable = False
    return array


def as_numbers(value: Any, transform: Transform) -> tuple[Array, np.dtype[Any]]:
    """The value as an array, and the dtype of arithmetic on it."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        held = array.dtype if is_array_like(value) else type(value).__name__
        raise TypeError(f"{type(transform).__name__} needs numbers, not {held}")
    return array, float_dtype(array.dtype)


class Elementwise(Transform):
    _takes_clips = True
    _fuses = True
    """False where the arithmetic depends on the sample's values."""

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        """The arithmetic for a value of this shape and dtype. Raises if it doesn't fit."""
        raise NotImplementedError

    def _operations_for(self, array: Array, shape: tuple[int, ...]) -> list[Operation]:
        return self._operations(shape, array.dtype)

    def _change(self, value: Any, rng: Rng) -> Any:
        if isinstance(value, Audio):
            return Audio(self._change(value.samples, rng), value.sample_rate)
        array, dtype = as_numbers(value, self)
        clip = is_clip(value)  # its axes are counted within a frame
        operations = self._operations_for(array, array.shape[1:] if clip else array.shape)
        wide = needs_float64(array.dtype, operations)
        working = np.float64 if wide else np.promote_types(dtype, "f4")
        result = _compute(array.astype(working, copy=False), operations).astype(dtype, copy=False)
        return with_frames(value, result) if clip else result


def _compute(array: Array, operations: list[Operation]) -> Any:
    dtype = array.dtype
    for operation in operations:
        if isinstance(operation, Arithmetic):
            array = _UFUNCS[operation.symbol](array, operation.operand.astype(dtype))
        else:
            shape = np.broadcast_shapes(array.shape, *(o.shape for o in operation.operands))
            array = operation.evaluate(array, np.empty(shape, dtype))[()]
    return array


class _WithValue(Elementwise):
    _symbol: ClassVar[str]

    def __init__(self, v: ArrayLike) -> None:
        self._operand = numbers("v", v)
        self.v = self._operand if self._operand.ndim else float(self._operand)

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        return [Arithmetic(self._symbol, self._operand)]


class Add(_WithValue):
    """`x + v`, where `v` is a number or an array that broadcasts against one sample."""

    _symbol = "+"


class Subtract(_WithValue):
    """`x - v`, where `v` is a number or an array that broadcasts against one sample."""

    _symbol = "-"


class Multiply(_WithValue):
    """`x * v`, where `v` is a number or an array that broadcasts against one sample."""

    _symbol = "*"


class Divide(_WithValue):
    """`x / v`, where `v` is a number or an array that broadcasts against one sample."""

    _symbol = "/"

    def __init__(self, v: ArrayLike) -> None:
        super().__init__(v)
        if not self._operand.all():
            raise ValueError(f"Divide can't divide by zero: v is {v!r}")


class Expression(Elementwise):
    """A formula in `x` and named constants, such as `Expression("x*a + b", a=2, b=1)`."""

    def __init__(self, expression: str, /, **constants: ArrayLike) -> None:
        if "x" in constants:
            raise ValueError("x is the value to change, so it can't be given as a constant")
        values = {name: numbers(name, value) for name, value in constants.items()}
        self._formula = parse_formula(expression, values)
        self.expression = expression
        self._constants = values

    def _options(self) -> dict[str, Any]:
        return {"expression": self.expression, "constants": vars(self).get("_constants", {})}

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        return [self._formula]


class Normalize(Elementwise):
    """`(x - mean) / std`, with one number for all of `x` or one for each entry along `axis`.

    `inplace` is torchvision's, and changes nothing: no step alters its input.
    """

    def __init__(
        self, mean: ArrayLike, std: ArrayLike, axis: int = 0, *, inplace: bool = False
    ) -> None:
        given = numbers("mean", mean), numbers("std", std)
        self.mean, self.std = (tuple(v.tolist()) if v.ndim else float(v) for v in given)
        self._mean, self._std = (v.reshape(()) if v.shape == (1,) else v for v in given)
        arguments.flag("inplace", inplace)
        # torchvision's third argument is `inplace`.
        self.axis = 0 if isinstance(axis, bool) else arguments.integer("axis", axis)
        shapes = {self._mean.shape, self._std.shape} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise ValueError(
                "mean and std must be numbers, or lists of one length, but their shapes are "
                f"{self._mean.shape} and {self._std.shape}"
            )
        if not (self._std > 0).all():
            raise ValueError(f"std must be above 0, not {std!r}")
        self._length = shapes.pop()[0] if shapes else None

    @classmethod
    async def fit(
        cls, data: Any, *, axis: Axis = "auto", on: Hashable | None = None
    ) -> "Normalize":
        """The step that gives a dataset or stream mean 0 and deviation 1, from one pass over it.

        Each entry along `axis` gets its own numbers: by default each feature or channel, and with
        None all share them. NaNs are left out, and a constant entry is only centred.
        """
        found = await summarise(data, cls(0, 1).on(on), axis)
        std = np.where(found.least < found.most, np.sqrt(found.squares / found.count), 1)
        return cls(found.mean, std, found.axis or 0).on(on)

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        mean, std = self._mean, self._std
        if self._length is not None:
            if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != self._length:
                raise ValueError(self._mismatch(shape))
            along_axis = (-1,) + (1,) * (len(shape) - 1 - self.axis % len(shape))
            mean, std = mean.reshape(along_axis), std.reshape(along_axis)
        return [Arithmetic("-", mean), Arithmetic("/", std)]

    def _mismatch(self, shape: tuple[int, ...]) -> str:
        message = f"Normalize has {self._length} values for axis {self.axis} of shape {shape}."
        if len(shape) == 4 and shape[1] == self._length:
            return f"{message} If that is TCHW or a batch, pass axis=1"
        if looks_channels_last(shape) or shape[2:] == (self._length,):
            return f"{message} That looks like an HWC image: put ToTensor() before Normalize"
        return f"{message} Give one for each entry, or plain numbers to use for all"


class ToTensor(Elementwise):
    """An HWC or HW image to CHW floats, or a clip to TCHW. uint8 and uint16 are scaled to [0, 1].

    `dtype` is float32 or float16. With `channels_last`, the shape is the same but the memory is
    HWC, and a batch's NHWC, as in torch's memory format of that name.
    """

    _kind = IMAGE

    def __init__(self, dtype: Any = "float32", channels_last: bool = False) -> None:
        name = (
            np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        )
        self.dtype = arguments.choice("dtype", name, ("float32", "float16"))
        self.channels_last = arguments.flag("channels_last", channels_last)

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        return [Arithmetic("/", np.array(white_of(dtype), np.float64))]

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        value = value_at(sample, path)
        if not holds_clip(path, value):
            return replace_at(sample, path, self._planes(np.atleast_3d(as_image(value, self))))
        frames = as_frames(value)
        as_image(frames[0], self)
        return replace_at(sample, path, self._planes(frames).view(Frames))

    def _planes(self, pixels: Array) -> Array:
        planes = np.moveaxis(pixels, -1, -3)
        operations = self._operations(planes.shape, planes.dtype)
        scaled = _compute(planes.astype(_FLOAT32, order="C"), operations)
        if self.channels_last:
            scaled = np.moveaxis(np.moveaxis(scaled, -3, -1).astype(self.dtype, order="C"), -1, -3)
        return scaled.astype(self.dtype, copy=False)  # type: ignore[no-any-return]


def channels_first(image: Array) -> Array:
    return image.transpose(2, 0, 1) if image.ndim == 3 else image[None]
