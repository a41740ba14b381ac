"""Annotations with an entry for each of a video's frames, beside a step that chooses frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aioloader.sample import Indices, Path, is_array_like, replace_at, value_at
from aioloader.targets import as_target, is_target, like
from aioloader.transforms.base import Transform
from aioloader.transforms.fields import path_name
from aioloader.transforms.following import find_targets, named_mask


def choose_entries(
    sample: Any, path: Path, shape: tuple[int, ...], chosen: Indices, step: Transform
) -> Any:
    """The sample with the `chosen` entries of the field that `step` names.

    The video at `path` had this shape. Other targets of its length are refused, since their first
    axis may count its frames or its objects.
    """
    named = named_mask(sample, step)
    for found in find_targets(sample, path):
        if found[:1] != named and shape[0] > 1 and _may_be_per_frame(sample, found, shape):
            field = path[0] if path else 0
            raise ValueError(
                f"{path_name(found)} has an entry for each of the video's {shape[0]} frames, or as "
                f"many objects. To keep the entries of the clip's frames, write {step._name}(...)"
                f".on({field!r}, mask={found[0]!r}). Give objects a leading axis of length 1"
            )
    if named is None:
        return sample
    return replace_at(sample, named, _entries(value_at(sample, named), named, shape[0], chosen))


def _may_be_per_frame(sample: Any, path: Path, shape: tuple[int, ...]) -> bool:
    parts = [value_at(sample, path[:end]) for end in range(1, len(path) + 1)]
    if any(isinstance(part, list) and len(part) == shape[0] for part in parts[:-1]):
        return True
    value = parts[-1]
    if (target := as_target(value)) is not None:
        return target.ndim > target._own_axes and len(target) == shape[0]
    if len(value) != shape[0]:
        return False
    return shape[1:3] in ((entry := np.shape(value[0]))[:2], entry[-2:])


def _entries(value: Any, path: Path, frames: int, chosen: Indices) -> Any:
    if isinstance(value, Mapping):
        return {key: _entries(part, (*path, key), frames, chosen) for key, part in value.items()}
    is_list = isinstance(value, list | tuple)
    if not (is_list or (is_array_like(value) and np.ndim(value))) or len(value) != frames:
        raise ValueError(
            f"{path_name(path)} is named by a clip step, so it must have an entry for each of the "
            f"video's {frames} frames. If it is the same for all, name it only in later steps"
        )
    if is_list:
        return [value[number] for number in chosen.tolist()]
    if is_target(value) and (target := as_target(value)) is not None:
        return like(
            value, target._with(target.array[chosen]), getattr(value, "canvas_size", (0, 0))
        )
    return value[chosen]
