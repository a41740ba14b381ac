"""Several augmented views of one sample."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from aioloader.sample import Path, value_at
from aioloader.sampling.seeds import generator
from aioloader.transforms.base import Combination, Rng, Transform, runs_users_code
from aioloader.transforms.chain import Chain, reference
from aioloader.transforms.clips import ClipStep
from aioloader.transforms.compose import Compose
from aioloader.transforms.fields import IMAGE, find_field
from aioloader.transforms.following import find_targets
from aioloader.transforms.geometry import Geometric, MovesMasks
from aioloader.transforms.objects import DropEmptyBoxes, is_boxes, named_for_objects
from aioloader.transforms.tail import Tail
from aioloader.transforms.view_head import ViewClips, ViewHead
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
            {_reach(step): step for step in _steps_within(self.transforms)}.values()
        )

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
        own = own or {find_field(sample, IMAGE, None, self)}
        if targets := find_targets(sample):
            own |= _of_the_image(sample, own, targets)
        return join(sample, results, own)

    def _as_heads(
        self, before: int, after: Sequence[Transform], tail: Tail | None
    ) -> tuple[Any, Any]:
        if runs_users_code(self):  # that belongs in the transform stage, which may use processes
            return None, None
        chains = [Chain(view._steps()) for view in self.transforms]
        if all(chain.clips for chain in chains) and _begin_alike(chains, ClipStep):
            return None, ViewClips(chains, self._generators, self._join, before)
        if _begin_alike([chain for chain in chains if chain.head], Geometric):
            return ViewHead(chains, self._generators, self._join, before, after, tail), None
        return None, None


def _reach(step: Transform) -> Hashable:
    """The same for steps that change the same fields."""
    if isinstance(step, DropEmptyBoxes):
        return step
    return isinstance(step, MovesMasks), step._has_field, step._kind, step._field, step._mask


def _begin_alike(chains: Sequence[Chain], kind: type) -> bool:
    """Whether each begins with a step of this kind, on the same field."""
    firsts = [chain.steps[0] for chain in chains]
    return all(isinstance(step, kind) for step in firsts) and len({s._field for s in firsts}) == 1


def _of_the_image(sample: Any, own: set[Path], targets: list[Path]) -> set[Path]:
    """An image's targets have views when it has, and so have the fields that go with its boxes."""
    try:
        image = find_field(sample, IMAGE, None, None)
    except ValueError:
        image = None
    paths = {path for path in targets if image in own or path in own}
    has_boxes = any(is_boxes(value_at(sample, path)) for path in paths)
    return paths.union(named_for_objects(sample)) if has_boxes else paths


def _steps_within(steps: Iterable[Transform]) -> Iterator[Transform]:
    for step in steps:
        yield from _steps_within(step.transforms) if isinstance(step, Combination) else [step]
