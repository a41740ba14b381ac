"""Steps that decide at random which others run."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.transforms.base import Combination
from aioloader.transforms.chain import reference


class _Choosing(Combination):
    _random = True

    def _hold(self, transforms: Any) -> None:
        super()._hold([transforms] if callable(transforms) else transforms)
        if not self.transforms:
            raise ValueError(f"{type(self).__name__} needs at least one transform")

    def _repeats(self, trust_functions: bool) -> bool:
        return False


class RandomApply(_Choosing):
    """With probability `p`, apply a transform, or all of a list in order."""

    def __init__(
        self, transforms: Callable[..., Any] | Iterable[Callable[..., Any]], p: float = 0.5
    ) -> None:
        self._hold(transforms)
        self.p = arguments.fraction("p", p)

    def _apply(self, sample: Any, rng: Any) -> Any:
        return reference(self.transforms, sample, rng) if rng.random() < self.p else sample


class RandomChoice(_Choosing):
    """Apply one of `transforms`: each equally often, or in proportion to its weight in `p`."""

    def __init__(
        self, transforms: Iterable[Callable[..., Any]], p: Sequence[float] | None = None
    ) -> None:
        self._hold(transforms)
        if not isinstance(p, Iterable | None):
            raise TypeError(f"p must be a list with a weight for each transform, not {p!r}")
        weights = [1] * len(self.transforms) if p is None else p
        self.p = tuple(arguments.finite("a weight", weight, minimum=0) for weight in weights)
        if len(self.p) != len(self.transforms) or not any(self.p):
            raise ValueError(
                f"p must have a weight for each of {len(self.transforms)} transforms, and not "
                f"all 0, but it is {p!r}"
            )
        self._edges = np.cumsum(self.p) / np.cumsum(self.p)[-1]

    def _apply(self, sample: Any, rng: Any) -> Any:
        chosen = self.transforms[self._edges.searchsorted(rng.random(), "right")]
        return reference([chosen], sample, rng)
