"""Several augmented views of one sample."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from aioloader.sampling.seeds import generator
from aioloader.transforms.base import Combination, Rng, Transform, runs_users_code
from aioloader.transforms.chain import Chain, reference
from aioloader.transforms.compose import Compose
from aioloader.transforms.fields import IMAGE, find_field
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.head import Head
from aioloader.transforms.tail import Tail
from aioloader.transforms.view_head import ViewHead
from aioloader.transforms.views import join


class MultiView(Combination):
    """Apply each of `transforms` to the same sample, which is decoded once.

    The image becomes a tuple with a view for each, and so do its boxes, keypoints and masks. A
    batch has each view stacked by itself, so their sizes may differ. Every view has draws of its
    own, and the steps that follow act on each view.
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self._hold(transforms)
        if not self.transforms:
            raise ValueError("MultiView needs a transform for each view, and at least one")
        self._random = any(view._random for view in self.transforms)
        # Many steps find the same fields, and asking them all would take longer than a small view.
        self._unlike = tuple(
            {
                (type(step)._may_change, step._has_field, step._kind, step._field, step._mask): step
                for step in _steps_within(self.transforms)
            }.values()
        )

    def on(self, field: Hashable, mask: Hashable | None = None) -> "MultiView":
        """Every view acts on `field`. Steps that move pixels move the field `mask` with it."""
        return MultiView(self._each_on(field, mask))

    def __reduce__(self) -> tuple[Any, ...]:
        return MultiView, (self.transforms,)

    def _repeats(self, trust_functions: bool) -> bool:
        """A cache comes before the views, which it could not tell from any other tuple."""
        return False

    def _run(self, sample: Any, rng: Rng) -> Any:
        return Compose([self])._run(sample, rng)

    def _apply(self, sample: Any, rng: Rng) -> Any:
        views = zip(self.transforms, self._generators(rng), strict=True)
        results = [reference(view._steps(), sample, draws) for view, draws in views]
        return self._join(sample, results)

    def _generators(self, rng: Rng) -> Sequence[Rng]:
        """One for each view, so that all crops can be drawn before any view is finished."""
        if rng is None or not self._random:
            return [rng] * len(self.transforms)
        seed = rng.bit_generator.random_raw()
        return [generator("view", seed, view) for view in range(len(self.transforms))]

    def _join(self, sample: Any, results: Sequence[Any]) -> Any:
        own = {path for step in self._unlike for path in step._may_change(sample)}
        return join(sample, results, own or {find_field(sample, IMAGE, None, self)})

    def _as_head(self, before: int, tail: Tail | None) -> ViewHead | None:
        if runs_users_code(self):  # that belongs in the transform stage, which may use processes
            return None
        chains = [Chain(view._steps()) for view in self.transforms]
        fields = {chain.steps[0]._field for chain in chains if type(chain._head) is Head}
        if len(fields) != 1 or any(chain.has_head and not _crops_first(chain) for chain in chains):
            return None
        return ViewHead(chains, self._generators, self._join, before, tail)


def _crops_first(chain: Chain) -> bool:
    return isinstance(chain.steps[0], Geometric)


def _steps_within(steps: Iterable[Transform]) -> Iterator[Transform]:
    for step in steps:
        yield from _steps_within(step.transforms) if isinstance(step, Combination) else [step]
