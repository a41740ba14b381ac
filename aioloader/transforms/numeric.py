"""Scaling, clipping and encoding of numbers."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aioloader import arguments
from aioloader.sample import Array
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.elementwise import Arithmetic, Elementwise, Operation, as_numbers, numbers
from aioloader.transforms.fitting import Axis, summarise
from aioloader.transforms.formula import Formula


def _limits(names: tuple[str, str], low: Any, high: Any) -> tuple[Array | None, Array | None]:
    least = None if low is None else numbers(names[0], low)
    most = None if high is None else numbers(names[1], high)
    if least is not None and most is not None and (least > most).any():
        raise ValueError(f"{names[0]} must not be above {names[1]}, but {low!r} is above {high!r}")
    return least, most


class MinMaxScale(Elementwise):
    """Map [`data_min`, `data_max`] onto [`low`, `high`]. An empty range gives `low`.

    Each is a number, an array that broadcasts against one sample, or None for the sample's own.
    """

    def __init__(
        self,
        low: float = 0,
        high: float = 1,
        data_min: ArrayLike | None = None,
        data_max: ArrayLike | None = None,
    ) -> None:
        self.low, self.high = arguments.finite("low", low), arguments.finite("high", high)
        if self.low >= self.high:
            raise ValueError(f"low must be below high, but they are {low!r} and {high!r}")
        self.data_min, self.data_max = _limits(("data_min", "data_max"), data_min, data_max)
        self._fuses = data_min is not None and data_max is not None

    @classmethod
    async def fit(
        cls,
        data: Any,
        low: float = 0,
        high: float = 1,
        *,
        axis: Axis = "auto",
        on: Hashable | None = None,
    ) -> "MinMaxScale":
        """The step that brings a dataset or stream into [`low`, `high`]: see `Normalize.fit`."""
        found = await summarise(data, cls(low, high).on(on), axis)
        return cls(low, high, found.broadcast(found.least), found.broadcast(found.most)).on(on)

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        return self._scaling(self.data_min, self.data_max)

    def _operations_for(self, array: Array, shape: tuple[int, ...]) -> list[Operation]:
        least, most = self.data_min, self.data_max
        if not self._fuses and array.size:  # fmin and fmax pass over NaNs
            least = np.fmin.reduce(array, axis=None) if least is None else least
            most = np.fmax.reduce(array, axis=None) if most is None else most
        return self._scaling(0 if least is None else least, 0 if most is None else most)

    def _scaling(self, least: Any, most: Any) -> list[Operation]:
        span = np.subtract(most, least, dtype=np.float64)
        operations: list[Operation] = [
            Arithmetic("-", np.array(least, np.float64)),
            Arithmetic("/", np.where(span > 0, span, np.inf)),
        ]
        if (self.low, self.high) != (0, 1):
            operations.append(Arithmetic("*", np.array(self.high - self.low)))
            operations.append(Arithmetic("+", np.array(self.low)))
        return operations


class Clip(Elementwise):
    """Keep values within `low` and `high`: numbers, arrays, or None for no limit."""

    def __init__(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> None:
        if low is None and high is None:
            raise ValueError("Clip needs low, high or both")
        low = None if isinstance(low, float) and low == -np.inf else low
        high = None if isinstance(high, float) and high == np.inf else high
        self.low, self.high = _limits(("low", "high"), low, high)

    def _operations(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Operation]:
        sides = {"maximum({x}, {0})": self.low, "minimum({x}, {0})": self.high}
        formulas = [Formula(text, (limit,)) for text, limit in sides.items() if limit is not None]
        return [*formulas] or [Arithmetic("*", np.array(1.0))]

    def _options(self) -> dict[str, Any]:
        return {"low": -np.inf if self.low is None else self.low, "high": self.high}


class OneHot(Transform):
    """Class numbers to float32, with a last axis of `num_classes`. For labels, `.on("label")`."""

    def __init__(self, num_classes: int) -> None:
        self.num_classes = arguments.integer("num_classes", num_classes, minimum=1)

    def _change(self, value: Any, rng: Rng) -> Any:
        hint = '. To encode the label, write OneHot(...).on("label")' * (self._field is None)
        return one_hot(as_numbers(value, self)[0], self.num_classes, hint)


def one_hot(classes: Array, count: int, hint: str = "") -> Array:
    encoded: Array = classes[..., None] == np.arange(count)
    if np.count_nonzero(encoded) != classes.size:
        stray = classes[~encoded.any(axis=-1)].flat[0]
        raise ValueError(f"{stray} is not a class from 0 to {count - 1}{hint}")
    return encoded.astype(np.float32)
