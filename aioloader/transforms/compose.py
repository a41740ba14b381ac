"""Several transforms as one."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from aioloader import arguments
from aioloader.runtime.buffers import BufferPool
from aioloader.transforms.base import Combination, Rng, Transform
from aioloader.transforms.chain import Chain, reference


class Compose(Combination):
    """Apply `transforms`, built-in ones or functions of the sample, in order.

    `fuse=False` runs every step on its own, on the fully decoded sample.
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]], fuse: bool = True) -> None:
        self._hold(transforms)
        self.fuse = arguments.flag("fuse", fuse)
        self._chain = Chain([step for each in self.transforms for step in each._steps()])
        self._random = self._chain.random
        self._buffers = BufferPool()

    def on(self, field: Hashable, mask: Hashable | None = None) -> "Compose":
        """Every step acts on `field`. Those that move pixels move the field `mask` with it."""
        return Compose(self._each_on(field, mask), self.fuse)

    def _run(self, sample: Any, rng: Rng) -> Any:
        if self.fuse:
            return self._chain.run(sample, rng, self._buffers.allocate)
        return self._apply(sample, rng)

    def _apply_alone(self, sample: Any, rng: Rng) -> Any:
        """Step by step through any views, so that the draws are those of `fuse=True`."""
        return self._apply(sample, rng)

    def _apply(self, sample: Any, rng: Rng) -> Any:
        return reference(self._chain.steps, sample, rng)

    def _steps(self) -> tuple[Transform, ...]:
        return self._chain.steps if self.fuse else (self,)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compose, (self.transforms, self.fuse)
