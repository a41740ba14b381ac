"""A dataset whose samples come from a function of a generator."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.datasets.blocking import BlockingDataset
from aioloader.display.outline import Outline, value_text
from aioloader.sample import Array
from aioloader.sampling.seeds import generator


class Synthetic(BlockingDataset):
    """`options` are named as the public function `name` takes them, and go to `make`."""

    def __init__(
        self, name: str, make: Callable[..., Any], n: int, seed: int, **options: Any
    ) -> None:
        self._name, self._make, self._options = name, make, options
        self._length = arguments.integer("n", n, minimum=0)
        if self._length > sys.maxsize:
            raise ValueError(f"n must be at most {sys.maxsize}, as any length in Python")
        self._seed = arguments.integer("seed", seed)

    def __repr__(self) -> str:
        return f"synthetic.{self._name}({self._length}, seed={self._seed})"

    def __len__(self) -> int:
        return self._length

    def _known_outline(self) -> Outline:
        options = {**self._options, "seed": self._seed}
        given = [str(self._length), *(f"{name}={value_text(v)}" for name, v in options.items())]
        return Outline(f"synthetic.{self._name}", ", ".join(given), self._length)

    def _load(self, index: int) -> Any:
        return self._make(generator("synthetic", self._name, self._seed, index), **self._options)


def counts(**given: Any) -> dict[str, Any]:
    return {name: arguments.integer(name, count, minimum=1) for name, count in given.items()}


def amounts(**given: Any) -> dict[str, Any]:
    return {name: arguments.finite(name, amount, minimum=0) for name, amount in given.items()}


@functools.lru_cache(1024)
def pattern(purpose: str, number: int, *shape: int) -> Array:
    """Normal numbers that are part of the task, and so the same under every seed."""
    values = generator("pattern", purpose, number).standard_normal(shape, np.float32)
    values.flags.writeable = False
    return values
