"""Annotations that lie in an image's pixels, and so must move when it does."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, WrapsArray

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]


@dataclass(frozen=True, eq=False)
class Target(WrapsArray):
    """An array whose type says how it follows its image. `np.asarray` gives its values."""

    array: Array

    @property
    def _values(self) -> Array:
        return self.array

    def __iter__(self) -> Iterator[Any]:
        return iter(self.array)

    def __getitem__(self, index: Any) -> Any:
        """A choice of whole objects keeps its type. Anything else is a plain array."""
        chosen = self.array[index]
        parts = index if isinstance(index, tuple) else (index,)
        is_whole = len(parts) <= self.ndim - self._own_axes and not any(p is ... for p in parts)
        return self._with(chosen) if is_whole and chosen.ndim == self.ndim else chosen

    def tolist(self) -> Any:
        return self.array.tolist()

    @property
    def _own_axes(self) -> int:
        """How many of the last axes make up one box, point or mask."""
        return 1

    def _with(self, array: Array) -> Self:
        """The same target with other values, which are not checked again."""
        made = object.__new__(type(self))
        vars(made).update(vars(self), array=array)
        return made

    def _hold(self, given: Any, kinds: str, listed: Any = None) -> Array:
        """`listed` is the dtype for Python's numbers, which may be whole in only some samples."""
        name = type(self).__name__
        try:
            array = np.asarray(given, listed if isinstance(given, list | tuple) else None)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} takes numbers in rows of one length: {error}") from None
        if array.dtype.kind not in kinds:
            found = array.dtype if isinstance(given, np.ndarray) else type(given).__name__
            raise TypeError(f"{name} takes an array of numbers, not {found}")
        object.__setattr__(self, "array", array)
        return array


@dataclass(frozen=True, eq=False)
class Boxes(Target):
    """Boxes of shape (N, 4), in pixels, that follow their image.

    `format` is "xyxy" for two corners, "xywh" for the top left corner and the size, or "cxcywh"
    for the centre and the size. A list becomes float32, and an array keeps its dtype.
    """

    format: BoxFormat = "xyxy"

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", _box_format(self.format))
        _refuse_other_kinds(self)
        if (given := as_target(self.array)) is not None and vars(given)["format"] != self.format:
            stated = vars(given)["format"]
            raise ValueError(
                f'these boxes are {stated}: write Boxes(boxes, "{stated}").convert("{self.format}")'
            )
        array = self._hold(self.array, "iuf", np.float32)
        if array.shape in ((0,), (4,)):
            object.__setattr__(self, "array", array.reshape(-1, 4))
        elif array.ndim < 2 or array.shape[-1] != 4:
            raise ValueError(f"Boxes must have the shape (N, 4), not {array.shape}")

    def convert(self, format: BoxFormat) -> "Boxes":
        """The same boxes in another format. Integers become float32 if a centre is involved."""
        format, values = _box_format(format), self.array
        if format != self.format and "cxcywh" in (format, self.format):
            values = values if values.dtype.kind == "f" else values.astype(np.float32)
        return Boxes(in_format(values, self.format, format), format)


@dataclass(frozen=True, eq=False)
class Keypoints(Target):
    """Points of shape (..., 2) as x and y, or (..., 3) with a visibility after them.

    They follow their image. A list becomes float32, and an array keeps its dtype.
    """

    def __post_init__(self) -> None:
        _refuse_other_kinds(self)
        array = self._hold(self.array, "iuf", np.float32)
        if array.shape == (0,):
            object.__setattr__(self, "array", array.reshape(0, 2))
        elif array.shape[-1:] not in ((2,), (3,)):
            raise ValueError(
                f"Keypoints must have the shape (..., 2), or (..., 3) with a visibility, not "
                f"{array.shape}. Reshape a flat list of points first"
            )


@dataclass(frozen=True, eq=False)
class Mask(Target):
    """One mask of shape (H, W), or any number as (N, H, W). New pixels become `fill`."""

    fill: float = 0

    def __post_init__(self) -> None:
        _refuse_other_kinds(self)
        array = self._hold(self.array, "biuf")
        if array.shape == (0,):  # no objects, in an image whose size the first step fills in
            object.__setattr__(self, "array", array := np.zeros((0, 0, 0), np.uint8))
        elif array.ndim < 2:
            raise ValueError(f"a Mask must have the shape (H, W) or (N, H, W), not {array.shape}")
        fill = self.fill.item() if isinstance(self.fill, np.generic) else self.fill
        if not isinstance(fill, int | float):
            raise TypeError(f"a Mask's fill must be one number, not {fill!r}")
        if array.dtype.kind != "f" and not _fits(fill, array.dtype):
            raise ValueError(f"the fill {fill} doesn't fit in a Mask of {array.dtype}")
        object.__setattr__(self, "fill", fill)

    @property
    def _own_axes(self) -> int:
        return 2


TARGETS: dict[str, type[Target]] = {"Boxes": Boxes, "Keypoints": Keypoints, "Mask": Mask}
"""By the names that they are saved under."""


def _fits(number: float, dtype: np.dtype[Any]) -> bool:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= number <= most and number == int(number)


def _refuse_other_kinds(target: Target) -> None:
    given = as_target(target.array)
    if given is not None and not isinstance(target, type(given)):
        raise TypeError(f"{type(target).__name__} can't be made of {type(given).__name__}")


def _box_format(format: Any) -> Any:
    name = getattr(format, "name", format)  # torchvision's enum
    name = name.lower() if isinstance(name, str) else name
    return arguments.choice("format", name, get_args(BoxFormat))


def in_format(boxes: Array, old: BoxFormat, new: BoxFormat) -> Array:
    """A copy of `boxes`, converted. They must be floats if either format has a centre."""
    boxes = boxes.copy()
    if old != new:
        first, second = boxes[..., :2], boxes[..., 2:]
        if old == "cxcywh":
            first -= second / 2
        if old != "xyxy":
            second += first
        if new != "xyxy":
            second -= first
        if new == "cxcywh":
            first += second / 2
    return boxes


def tv_kind(value: Any) -> str | None:
    """Which of torchvision's `tv_tensors` it is, if any. None exists before their import."""
    module = sys.modules.get("torchvision.tv_tensors")
    if not isinstance(value, getattr(module, "TVTensor", ())):
        return None
    names = ("BoundingBoxes", "KeyPoints", "Mask", "Image", "Video")
    return next((name for name in names if isinstance(value, getattr(module, name, ()))), None)


def is_target(value: Any) -> bool:
    return isinstance(value, Target) or tv_kind(value) in ("BoundingBoxes", "KeyPoints", "Mask")


def is_rotated(value: Any) -> bool:
    return tv_kind(value) == "BoundingBoxes" and value.shape[-1] != 4


def as_target(value: Any) -> Target | None:
    """A target of ours as it is, one of torchvision's as ours, and None for anything else."""
    if isinstance(value, Target):
        return value
    if not is_target(value):
        return None
    kind, array = tv_kind(value), value.detach().numpy()
    if kind != "BoundingBoxes":
        return Mask(array) if kind == "Mask" else Keypoints(array)
    if is_rotated(value):
        raise ValueError(
            f"rotated boxes, such as these in {value.format.name}, are moved only by "
            'torchvision\'s own steps: al.Apply(step, input="torchvision")'
        )
    return Boxes(array, value.format)


def like(original: Any, target: Target, size: tuple[int, int]) -> Any:
    """`target` as the kind of value that `as_target` was given, in an image of `size`."""
    if isinstance(original, Target):
        return target
    array = np.require(target.array, requirements=["C", "W"])
    wrap = sys.modules["torchvision.tv_tensors"].wrap
    return wrap(sys.modules["torch"].from_numpy(array), like=original, canvas_size=size)
