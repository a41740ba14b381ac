"""Finding the boxes, keypoints and masks that belong to each drawn image."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs.coco_masks import EncodedMasks
from aioloader.display.arrays import is_tensor, to_numpy
from aioloader.sample import Array
from aioloader.targets import Boxes, BoxFormat, Keypoints, Mask, Target, as_target, is_target
from aioloader.transforms.fields import TARGET_NAMES


class Targets(NamedTuple):
    """One image's, without padding. Each fits the image."""

    boxes: list[Array]
    """As xyxy."""
    keypoints: list[Array]
    """With an axis of objects before that of points."""
    masks: list[Mask]
    labels: list[Any]
    unfit: list[Hashable]
    """The fields that can't be drawn on it."""


def split_view(name: Hashable) -> tuple[Hashable, str]:
    """The name of one of a field's views, such as "image.0", as "image" and ".0"."""
    field, dot, number = str(name).rpartition(".")
    return (field, dot + number) if dot and number.isdigit() else (name, "")


def _last_part(name: Hashable) -> str:
    return str(split_view(name)[0]).rpartition(".")[2]


def target_names(fields: Mapping[Hashable, Any], chosen: Collection[Hashable]) -> list[Hashable]:
    """With the objects' labels, which are then no caption. A chosen field is drawn by itself."""
    has_image = bool(chosen) or any(
        name in ("image", 0, "image.0", "0.0") or f"{name}_sizes" in fields for name in fields
    )

    def holds_targets(name: Hashable) -> bool:
        value = fields[name]
        first = value[0] if isinstance(value, list) and value else value
        plain = has_image and _last_part(name) in TARGET_NAMES and is_tensor(first)
        return plain or is_target(first) or isinstance(first, EncodedMasks)

    names = [name for name in fields if name not in chosen and holds_targets(name)]
    if len(names) == len(fields):
        return []
    of_objects = any(_last_part(name) != "mask" for name in names)
    return names + [name for name in fields if of_objects and _last_part(name) == "labels"]


def is_lone_plain_mask(fields: Mapping[Hashable, Any], names: Collection[Hashable]) -> bool:
    """It may as well be a matte, or say which pixels are valid. PadCollate gives a `Mask` of
    classes no lengths, and so tells it from those."""
    if list(names) != ["mask"] or ("image_sizes" in fields and "mask_lengths" not in fields):
        return False
    value = fields["mask"]
    return not is_target(value[0] if isinstance(value, list) else value)


def targets_of(
    values: Mapping[Hashable, Any],
    lengths: Mapping[Hashable, Any],
    sizes: Collection[tuple[int, ...]],
    box_format: BoxFormat,
) -> Targets:
    """From one sample's fields. `sizes` are its image's, with and without padding."""
    found = Targets([], [], [], [], [])
    for name, stored in values.items():
        value = stored.decode() if isinstance(stored, EncodedMasks) else stored
        if _last_part(name) == "labels" and not is_target(value):
            labels = to_numpy(value).tolist() if is_tensor(value) else value
            if isinstance(labels, list | tuple):
                found.labels.extend(labels[: lengths.get(name)])
        elif value is not None:
            try:
                _add(found, _as_target(name, value, lengths.get(name), box_format), sizes)
            except (TypeError, ValueError):
                found.unfit.append(name)
    return found


def _as_target(name: Hashable, value: Any, length: Any, box_format: BoxFormat) -> Target:
    if (target := as_target(value)) is not None:
        return target
    kind, array = TARGET_NAMES.get(_last_part(name), Mask), to_numpy(value)
    if kind is Mask and array.ndim == 3 and array.shape[2] == 1 < array.shape[1]:
        return Mask(array[..., 0])
    if length is not None and not (kind is Mask and array.ndim == 2):
        array = array[: int(length)]
    return Boxes(array, box_format) if kind is Boxes else kind(array)


def _add(found: Targets, target: Target, sizes: Collection[tuple[int, ...]]) -> None:
    if not target.array.size:
        return
    if isinstance(target, Boxes):
        boxes = target.convert("xyxy").array.reshape(-1, 4).astype(np.float64)
        if (boxes[:, 2:] > boxes[:, :2]).all(axis=1).any():
            found.boxes.append(boxes)
    elif isinstance(target, Keypoints):
        points = np.atleast_2d(target.array).astype(np.float64)
        found.keypoints.append(points.reshape(-1, *points.shape[-2:]))
    elif isinstance(target, Mask) and target.ndim <= 3 and target.shape[-2:] in sizes:
        found.masks.append(target)
    else:
        raise ValueError("it is no mask of the image's size")
