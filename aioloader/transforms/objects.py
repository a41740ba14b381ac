"""The fields that have an entry for each box, and dropping objects from all of them at once."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import Indices, Path, is_array_like, replace_at, value_at
from aioloader.targets import Boxes, Keypoints, Mask, as_target, is_target, like, tv_kind
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import BOXES, is_image, path_name
from aioloader.transforms.following import find_targets, unwrapped
from aioloader.transforms.views import count_at, pick

_OF_OBJECTS = re.compile(
    r"(class_)?labels|classes|masks|keypoints|is_?crowd|areas?|scores|difficult|truncated|occluded"
    r"|category|categories|(category|track|instance|annotation)_ids?|num_keypoints|segmentation"
)
_OF_THE_IMAGE = re.compile(r"image|video|mask|image_id|(.*_)?(size|shape)s?")


class DropEmptyBoxes(Transform):
    """Remove the boxes that a crop cut away, with their labels, masks and keypoints.

    A box stays if both sides reach `min_size` pixels and its area reaches `min_area`. `fields`
    names more fields with an entry for each box, and `ignore` those that only look so.
    """

    def __init__(
        self,
        min_size: float = 1,
        min_area: float = 0,
        fields: Iterable[Hashable] = (),
        ignore: Iterable[Hashable] = (),
    ) -> None:
        self.min_size = arguments.finite("min_size", min_size, minimum=0)
        self.min_area = arguments.finite("min_area", min_area, minimum=0)
        self.fields, self.ignore = _names(fields), _names(ignore)
        if both := set(self.fields) & set(self.ignore):
            raise ValueError(f"{both.pop()!r} can't be in both fields and ignore")

    def _apply(self, sample: Any, rng: Rng) -> Any:
        scope, path = self._find_boxes(sample)
        boxes = as_boxes(value_at(sample, path), path)
        sides = boxes.convert("xywh").array[:, 2:].astype(np.float64)
        stays = ((sides >= self.min_size) & (sides > 0)).all(1) & (sides.prod(1) >= self.min_area)
        sure, unsure = object_fields(sample, scope, path, self.fields, self.ignore)
        if unsure:
            name = unsure[0][-1]
            raise ValueError(
                f"{path_name(unsure[0])} has as many entries as there are boxes. If it has one for "
                f"each, write DropEmptyBoxes(fields=[{name!r}]), and if not, ignore=[{name!r}]"
            )
        return sample if stays.all() else keep_objects(sample, [path, *sure], stays.nonzero()[0])

    def _count_views(self, sample: Any, paths: list[Path]) -> int:
        return count_at(sample, paths, self._find_boxes(pick(sample, paths, 0))[1])

    def _may_change(self, sample: Any) -> set[Path]:
        try:
            scope, path = self._find_boxes(sample)
        except ValueError:  # an earlier step may be yet to make them
            return set()
        return {path, *object_fields(sample, scope, path, self.fields, self.ignore)[0]}

    def _find_boxes(self, sample: Any) -> tuple[Path, Path]:
        """The part of the sample that is about the same objects as the boxes, and their path."""
        if is_boxes(sample):
            return (), ()
        targets = find_targets(sample)
        found = [path for path in targets if is_boxes(value_at(sample, path))]
        scope: Path = ()
        # `Compose.on` binds every step to the image.
        if self._field is not None and not _is_picture(value_at(sample, top := self._find(sample))):
            found = [path for path in found if path[:1] == top]
            scope = () if found == [top] else top
        if len(found) == 1:
            return scope, found[0]
        if found:
            raise ValueError(
                f"DropEmptyBoxes found boxes in {path_name(found[0])} and {path_name(found[1])}. "
                'Choose with DropEmptyBoxes(...).on("field")'
            )
        for path in targets:
            if path[-1] in BOXES:
                raise unwrapped(path)
        raise ValueError("DropEmptyBoxes found no al.Boxes in the sample")


def _names(given: Any) -> tuple[Hashable, ...]:
    return (given,) if isinstance(given, str | int) else tuple(given)


def _is_picture(value: Any) -> bool:
    return not is_target(value) and (is_image(value) or getattr(value, "ndim", 0) == 4)


def is_boxes(value: Any) -> bool:
    return isinstance(as_target(value), Boxes)


def as_boxes(value: Any, path: Path) -> Boxes:
    boxes = as_target(value)
    if not isinstance(boxes, Boxes) or boxes.ndim != 2:
        raise ValueError(f"{path_name(path)} must have the shape (N, 4), not {value.shape}")
    return boxes


def object_fields(
    sample: Any,
    scope: Path,
    boxes: Path,
    named: Collection[Hashable] = (),
    ignored: Collection[Hashable] = (),
    strict: bool = True,
) -> tuple[list[Path], list[Path]]:
    """The fields under `scope` that have an entry for each box, and those that only may.

    With `strict`, one that should have such entries and doesn't is an error.
    """
    count, sure, unsure = len(value_at(sample, boxes)), [], []
    fields = list(_sequences(value_at(sample, scope), scope, boxes, ignored))
    if strict and (missing := set(named) - {name for _, name, _ in fields} - set(boxes[-1:])):
        raise ValueError(f"the sample has no field {missing.pop()!r} with an entry for each box")
    for path, name, value in fields:
        target = None if tv_kind(value) == "BoundingBoxes" else as_target(value)
        is_stack = isinstance(target, Mask | Keypoints) and target.ndim > 2
        is_flat = isinstance(target, Mask | Keypoints) and not is_stack
        if name in named or is_stack or (_OF_OBJECTS.fullmatch(str(name)) and not is_flat):
            if len(value) == count:
                sure.append(path)
            elif strict:
                raise ValueError(
                    f"{path_name(path)} has {len(value)} entries for {count} boxes. If it is not "
                    f"about them, write DropEmptyBoxes(ignore=[{name!r}])"
                )
        elif len(value) == count > 0 and not isinstance(target, Mask):
            is_first = isinstance(sample, tuple) and path == (0,)  # its image
            if not (is_first or _OF_THE_IMAGE.fullmatch(str(name)) or _has_pixels(value)):
                unsure.append(path)
    return sure, unsure


def named_for_objects(sample: Any) -> list[Path]:
    """The fields whose names say that they have an entry for each object."""
    fields = _sequences(sample, (), (None,), ())
    return [path for path, name, _ in fields if _OF_OBJECTS.fullmatch(str(name))]


def _has_pixels(value: Any) -> bool:
    """The three planes of an image say nothing about three boxes."""
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 4


def _sequences(
    part: Any, at: Path, boxes: Path, ignored: Collection[Hashable]
) -> Iterator[tuple[Path, Hashable, Any]]:
    if at == boxes:
        return
    is_dict = isinstance(part, Mapping)
    for place, name in enumerate(part if is_dict else getattr(part, "_fields", range(len(part)))):
        path = (*at, name if is_dict else place)
        value = part[path[-1]]
        if name in ignored:
            continue
        if isinstance(value, Mapping) or boxes[: len(path)] == path:
            yield from _sequences(value, path, boxes, ignored)
        elif isinstance(value, list | tuple) or (
            is_array_like(value) and getattr(value, "ndim", 0) > 0
        ):
            yield path, name, value


def keep_objects(sample: Any, paths: Iterable[Path], kept: Indices) -> Any:
    for path in paths:
        value = value_at(sample, path)
        if isinstance(value, list | tuple):
            chosen = [value[place] for place in kept.tolist()]
            value = chosen if isinstance(value, list) else tuple(chosen)
        elif (target := as_target(value)) is not None:
            value = like(value, target[kept], getattr(value, "canvas_size", (0, 0)))
        else:
            value = value[kept]
        sample = replace_at(sample, path, value)
    return sample
