"""Which stored field each field of a transformed sample comes from, as far as the steps tell."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioloader.transforms.apply import Apply
from aioloader.transforms.arranging import KeepEncoded, Rename, Select
from aioloader.transforms.base import Combination, Function, Transform
from aioloader.transforms.chain import reference
from aioloader.transforms.elementwise import ToTensor
from aioloader.transforms.fields import LABELS
from aioloader.transforms.following import find_targets
from aioloader.transforms.geometry import MovesMasks
from aioloader.transforms.mixing import CutMix
from aioloader.transforms.spectrograms import LogMel


class Descent(NamedTuple):
    """A stored field, and the steps that change it, each with the name that it has by then."""

    stored: Any
    steps: tuple[tuple[Transform, Any], ...] = ()
    follows: bool = False
    """An image beside it moves, so only the whole sample can give it if it holds a target."""

    def needs_sample(self, values: Any) -> bool:
        if not self.follows or (isinstance(values, np.ndarray) and values.dtype != object):
            return self.follows and values.ndim > (1 if self.steps else 2)
        return bool(find_targets([{"mask": value} for value in values if value is not None]))

    def finish(self, value: Any) -> Any:
        for step, name in self.steps:
            value = reference([step], {name: value}, None)[name]
        return value


Lineage: TypeAlias = dict[Any, Descent | None]
"""None stands for a field that only the whole sample can give."""


def selected_fields(steps: Sequence[Transform]) -> list[Any] | None:
    """The stored fields that a leading `Select` keeps. None if there is no such step."""
    for step in steps:
        if type(step) is Select and step._field is None:
            return list(step.fields)
        if not isinstance(step, KeepEncoded):
            break
    return None


def trace(fields: Iterable[Any], steps: Sequence[Transform]) -> Lineage | None:
    """The fields of a dict after `steps`. None if they may make any field of any other."""
    lineage: Lineage | None = {name: Descent(name) for name in fields}
    for step in steps:
        lineage = None if lineage is None else _after(step, lineage)
    return lineage


def _after(step: Transform, lineage: Lineage) -> Lineage | None:
    if isinstance(step, KeepEncoded):
        return lineage
    if type(step) is Select and step._field is None:
        known = lineage.keys() >= set(step.fields)
        return {name: lineage[name] for name in step.fields} if known else None
    if type(step) is Rename and step._field is None:
        renamed = {step.names.get(name, name): descent for name, descent in lineage.items()}
        known = lineage.keys() >= step.names.keys() and len(renamed) == len(lineage)
        return renamed if known else None
    if (changed := _changed_by(step, lineage)) is None:
        return None
    alone = len(changed) == 1 and not (step._random or isinstance(step, Combination))
    after = dict(lineage)
    if any(step._moves_pixels for step in _parts(step)):
        after = {name: each and each._replace(follows=True) for name, each in lineage.items()}
    for name in changed:
        before = after[name] if alone else None
        after[name] = before and before._replace(steps=(*before.steps, (step, name)))
    return after


def _parts(step: Transform) -> list[Transform]:
    if not isinstance(step, Combination):
        return [step]
    return [part for inner in step.transforms for part in _parts(inner)]


def _changed_by(step: Transform, fields: Lineage) -> set[Any] | None:
    """None unless it only replaces the values of some of them."""
    if isinstance(step, Combination):
        changed: set[Any] = set()
        for inner in step.transforms:
            if (more := _changed_by(inner, fields)) is None:
                return None
            changed |= more
        return changed
    if not _replaces_one_value(step):
        return None
    if step._field is not None:
        named = {step._field} | ({step._mask} - {None})
        return named if fields.keys() >= named else None
    usual = next((name for name in step._kind.names if name in fields), None)
    if usual is not None:
        return {usual}
    others = {name for name in fields if name not in LABELS}
    return others or None


def _replaces_one_value(step: Transform) -> bool:
    if isinstance(step, Function | Select | Rename) or step._custom:
        return step._field is not None
    if isinstance(step, Apply):
        return step.input != "torchvision" and step._augmenter is None and not step._sees_targets
    if isinstance(step, MovesMasks | LogMel | ToTensor):
        return not isinstance(step, CutMix)
    return type(step)._apply is Transform._apply
