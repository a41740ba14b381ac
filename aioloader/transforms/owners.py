"""What the steps of one chain tell each other, so that no target moves twice."""

from collections.abc import Hashable, Iterator, Sequence

from aioloader.transforms.base import Combination, Transform


def with_owners(steps: Sequence[Transform]) -> tuple[Transform, ...]:
    """The steps, each knowing which fields follow only one image, or have steps of their own."""
    movers = list(_movers(steps))
    owners: dict[Hashable, Hashable] = {}
    for field in {step._field for step in movers} - {None, "image"}:
        own = [type(step) for step in movers if step._field == field]
        for other in {step._field for step in movers} - {field}:
            # As in [Pad(4), Pad(4).on("mask")]. A mask that is only shrunk at the end follows.
            if own == [type(step) for step in movers if step._field == other]:
                owners[field] = field
    for step in movers:
        if step._mask is not None and len({step._field for step in movers}) > 1:
            owners[step._mask] = step._field
    return tuple(_told(step, owners) for step in steps) if owners else tuple(steps)


def _movers(steps: Sequence[Transform]) -> Iterator[Transform]:
    for step in steps:
        if isinstance(step, Combination):
            yield from _movers(step.transforms)
        elif step._moves_pixels:
            yield step


def _told(step: Transform, owners: dict[Hashable, Hashable]) -> Transform:
    if isinstance(step, Combination):
        return step._holding(tuple(_told(inner, owners) for inner in step.transforms))
    return (
        step._replace(_target_owners={**owners, **step._target_owners})
        if step._moves_pixels
        else step
    )
