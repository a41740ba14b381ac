"""A whole sample through albumentations, which keeps its generators and its state in its steps."""

import copy
import random
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader.sample import Array, Path, is_pil_image, replace_at, value_at
from aioloader.targets import Boxes, Keypoints, Mask, as_target, is_target, like
from aioloader.transforms.coordinates import hide_outside
from aioloader.transforms.fields import WRAPPERS, path_name
from aioloader.transforms.following import check_canvas, plain_mask, sized_mask, unwrapped
from aioloader.transforms.frames import as_frames, holds_clip, still_a_clip
from aioloader.transforms.layouts import as_image
from aioloader.transforms.objects import as_boxes, keep_objects, object_fields

_OPENCVS = tuple(map(np.dtype, ("u1", "u2", "i2", "i4", "f4", "f8")))


def is_albumentations(step: Any) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(step).__mro__)


def moves_pixels(step: Any) -> bool:
    if hasattr(step, "transforms"):
        return any(map(moves_pixels, step.transforms))
    return isinstance(step, sys.modules["albumentations"].DualTransform)


class Augmenter:
    """Each call borrows a copy of `step` that no other thread has."""

    def __init__(self, step: Any) -> None:
        self._step = step
        self._idle: dict[Hashable, list[Any]] = {}
        self._extra = dict(getattr(step, "additional_targets", None) or {})
        self._params = {name: each.params for name, each in getattr(step, "processors", {}).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Augmenter, (self._step,)

    def run(
        self, sample: Any, path: Path, targets: Sequence[Path], rng: Any, caller: object
    ) -> Any:
        image = value_at(sample, path)
        key = "images" if holds_clip(path, image) else "image"
        pixels = as_frames(image) if key == "images" else as_image(image, caller)
        height, width = pixels.shape[1:3] if key == "images" else pixels.shape[:2]
        extra = [name for name in self._extra if isinstance(sample, Mapping) and name in sample]
        extra = [name for name in extra if self._extra[name] in ("image", "mask")]
        extra = [name for name in extra if (name,) != path and (name,) not in targets]
        parts = _Targets(sample, targets, height, width)
        given = {key: np.array(pixels), **parts.handed_over()}
        given |= {name: np.array(sample[name]) for name in extra}
        kinds = {name: self._extra[name] for name in extra} | parts.more_masks
        result = self._call(given, kinds, rng)

        for name in extra:
            sample = replace_at(sample, (name,), _as_array(result[name]))
        made = result[key]
        size = made.shape[-2:] if _is_tensor(made) else made.shape[key == "images" :][:2]
        labels = getattr(self._params.get("bboxes"), "label_fields", None) or ()
        sample = parts.taken_back(sample, result, (size[0], size[1]), labels)
        return replace_at(sample, path, still_a_clip(image, _as_array(made)))

    def _call(self, given: dict[str, Any], kinds: dict[str, str], rng: Any) -> Any:
        idle = self._idle.setdefault((*given, *kinds.values()), [])
        try:
            step = idle.pop()
        except IndexError:
            step = self._copy(given, kinds)
        seed = int(rng.integers(2**63))
        step.set_random_state(np.random.default_rng(seed), random.Random(seed))
        result = step(**given)
        idle.append(step)
        return result

    def _copy(self, given: Mapping[str, Any], kinds: dict[str, str]) -> Any:
        """The user's limits on boxes hold. Formats are ours, and each row carries its number."""
        library = sys.modules["albumentations"]
        boxes = points = None
        if "bboxes" in given:
            boxes = copy.copy(self._params.get("bboxes")) or library.BboxParams("pascal_voc")
            vars(boxes).update(
                format="pascal_voc", label_fields=None, clip=True, filter_invalid_bboxes=True
            )
        if "keypoints" in given:
            points = library.KeypointParams("xy", remove_invisible=False)
        step = copy.deepcopy(self._step)
        is_whole = type(step) is library.Compose
        steps, p = (step.transforms, step.p) if is_whole else ([step], 1)
        options = {"mask_interpolation": step.mask_interpolation} if is_whole else {}
        return library.Compose(steps, boxes, points, kinds, p, **options)


class _Targets:
    """One sample's targets as albumentations' arguments, and back."""

    def __init__(self, sample: Any, paths: Sequence[Path], height: int, width: int) -> None:
        self._boxes: dict[Path, Boxes] = {}
        self._points: dict[Path, Keypoints] = {}
        self._masks: dict[str, tuple[Path, Mask, Any]] = {}
        self.more_masks: dict[str, str] = {}
        for path in paths:
            value = value_at(sample, path)
            check_canvas(value, path, height, width)
            if isinstance(target := as_target(value), Boxes):
                self._boxes[path] = as_boxes(target, path)
            elif isinstance(target, Keypoints):
                self._points[path] = target
            elif isinstance(target, Mask):
                self._add_mask(path, sized_mask(target, path, height, width), None)
            elif path[-1] in WRAPPERS:
                raise unwrapped(path)
            elif plain := plain_mask(value, path, height, width):
                self._add_mask(path, plain.mask, plain)

    def _add_mask(self, path: Path, mask: Mask, plain: Any) -> None:
        name = kind = "mask" if mask.ndim == 2 else "masks"
        if name in self._masks:
            name = f"{kind}{len(self._masks)}"
            self.more_masks[name] = kind
        self._masks[name] = path, mask, plain

    def handed_over(self) -> dict[str, Any]:
        given = {}
        for name, (path, mask, _) in self._masks.items():
            if mask.array.size:
                planes = mask.array.reshape(-1, *mask.shape[-2:]) if mask.ndim > 2 else mask.array
                given[name] = _for_opencv(planes, path)
        boxes = [each.convert("xyxy").array for each in self._boxes.values()]
        points = [each.array[..., :2].reshape(-1, 2) for each in self._points.values()]
        for name, rows in (("bboxes", boxes), ("keypoints", points)):
            if rows:
                joined = np.concatenate(rows)
                given[name] = np.c_[joined, np.arange(len(joined))].astype(np.float32)
        return given

    def taken_back(
        self, sample: Any, result: Any, size: tuple[int, int], labels: Sequence[Hashable]
    ) -> Any:
        def put(path: Path, target: Any) -> Any:
            return replace_at(sample, path, like(value_at(sample, path), target, size))

        for name, (path, mask, plain) in self._masks.items():
            array = np.asarray(result.get(name, ())).astype(mask.dtype, copy=False)
            array = array.reshape(*mask.shape[:-2], *size)
            if is_target(value_at(sample, path)):
                sample = put(path, mask._with(array))
            else:
                sample = replace_at(sample, path, plain.restored(array))
        for path, points in self._points_back(result, size).items():
            sample = put(path, points)
        start = 0
        for path, boxes in self._boxes.items():
            rows = np.asarray(result["bboxes"]).reshape(-1, 5)
            rows = rows[(rows[:, 4] >= start) & (rows[:, 4] < start + len(boxes))]
            kept, start = rows[:, 4].astype(np.int64) - start, start + len(boxes)
            if not np.array_equal(kept, np.arange(len(boxes))):
                sample = keep_objects(sample, self._beside(sample, path, labels), kept)
            values = Boxes(rows[:, :4]).convert(boxes.format).array
            sample = put(path, boxes._with(_as_dtype(values, boxes.dtype)))
        return sample

    def _beside(self, sample: Any, path: Path, labels: Sequence[Hashable]) -> list[Path]:
        scope = path[:-1] if len(self._boxes) > 1 else ()
        sure, _ = object_fields(sample, scope, path, labels, strict=False)
        if sure and sum(each[: len(scope)] == scope for each in self._boxes) > 1:
            raise ValueError(
                f"albumentations dropped a box, and {path_name(sure[0])} may belong to any of "
                "several al.Boxes. Put each in a dict of its own, with its labels"
            )
        return sure

    def _points_back(self, result: Any, size: tuple[int, int]) -> dict[Path, Keypoints]:
        count = sum(each.array[..., 0].size for each in self._points.values())
        rows = np.asarray(result["keypoints"]).reshape(-1, 3) if count else np.empty((0, 3))
        if not np.array_equal(rows[:, 2], np.arange(count)):
            raise ValueError(
                "albumentations added or removed keypoints, as a reflected border does, so they "
                "no longer match their objects. Use a constant border"
            )
        moved = {}
        for path, points in self._points.items():
            own, rows = np.split(rows, [points.array[..., 0].size])
            values = points.array.astype(np.float64)
            values[..., :2] = own[:, :2].reshape(*points.shape[:-1], 2)
            hide_outside(values, *size)
            moved[path] = points._with(_as_dtype(values, points.dtype))
        return moved


def _as_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    """Its coordinates are fractions on the way, so 30 may come back as 29.999998."""
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def _for_opencv(mask: Array, path: Path) -> Array:
    if mask.dtype in _OPENCVS:
        return mask.copy()
    made = mask.astype({"b": np.uint8, "f": np.float32}.get(mask.dtype.kind, np.int32))
    if mask.dtype.kind in "iu" and (made != mask).any():
        raise ValueError(f"{path_name(path)} holds numbers beyond int32, which OpenCV can't move")
    return made


def _is_tensor(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and not is_pil_image(value)


def _as_array(image: Any) -> Array:
    """As for `input="torch"`: after `ToTensorV2`, bytes go back to HWC and floats stay CHW."""
    array = np.asarray(image)
    if _is_tensor(image) and array.dtype == np.uint8 and array.ndim > 2:
        return np.ascontiguousarray(np.moveaxis(array, -3, -1))
    return array
