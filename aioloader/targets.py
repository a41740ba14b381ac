"""Annotations that lie in an image's pixels, and so must move when it does."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from aioloader.sample import Array

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]


@dataclass(frozen=True, eq=False)
class Target:
    """An array whose type says how it follows its image. `np.asarray` gives its values."""

    array: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", np.asarray(self.array))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return self.array.nbytes


@dataclass(frozen=True, eq=False)
class Boxes(Target):
    """Boxes of shape (N, 4), in pixels."""

    format: BoxFormat = "xyxy"


@dataclass(frozen=True, eq=False)
class Keypoints(Target):
    """Points of shape (..., 2) as x and y, or (..., 3) with a visibility after them."""


@dataclass(frozen=True, eq=False)
class Mask(Target):
    """One mask of shape (H, W), or any number as (N, H, W). New pixels become `fill`."""

    fill: float = 0
