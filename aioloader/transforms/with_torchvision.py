"""A whole sample as torchvision's `tv_tensors`, and back."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioloader import extras
from aioloader.sample import (
    Array,
    Path,
    is_array_like,
    is_pil_image,
    rebuild_sequence,
    value_at,
)
from aioloader.targets import Boxes, Keypoints, Mask, Target, as_target, is_target, tv_kind
from aioloader.transforms.coordinates import hide_outside
from aioloader.transforms.fields import WRAPPERS, path_name
from aioloader.transforms.following import PlainMask, plain_mask, sized_mask
from aioloader.transforms.frames import still_a_clip
from aioloader.transforms.layouts import as_pil_image
from aioloader.transforms.objects import object_fields

_MOVE_PIXELS = frozenset(
    {"Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop", "FiveCrop", "TenCrop", "Pad"}
    | {"RandomHorizontalFlip", "RandomVerticalFlip", "RandomRotation", "RandomAffine"}
    | {"RandomPerspective", "ElasticTransform", "RandomZoomOut", "RandomIoUCrop", "ScaleJitter"}
    | {"RandomShortestSize", "RandomResize", "AutoAugment", "RandAugment", "AugMix"}
    | {"TrivialAugmentWide", "ImageClassification", "SemanticSegmentation", "VideoClassification"}
)
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder")
_FOR_TARGETS = ("BoundingBox", "KeyPoints", "ClampingMode")


def _leaves(step: Any) -> Iterator[Any]:
    names = {kind.__name__ for kind in type(step).__mro__ if kind.__module__.startswith("torch")}
    if "Sequential" not in names and names.isdisjoint(_CONTAINERS):
        yield step
        return
    for inner in step if "Sequential" in names else step.transforms:
        yield from _leaves(inner)


def _classes(step: Any) -> list[type]:
    """Those of torchvision's that its steps are, or derive from."""
    kinds = (kind for leaf in _leaves(step) for kind in type(leaf).__mro__)
    return [kind for kind in kinds if kind.__module__.startswith("torchvision.")]


def moves_pixels(step: Any) -> bool:
    return any(kind.__name__ in _MOVE_PIXELS for kind in _classes(step))


def is_v2(step: Any) -> bool:
    """The first version of torchvision's transforms takes only an image."""
    return all(any(".v2." in kind.__module__ for kind in _classes(leaf)) for leaf in _leaves(step))


def takes_samples(step: Any) -> bool:
    """Whether it holds only steps of v2, and functions."""
    return all(is_v2(leaf) or not _classes(leaf) for leaf in _leaves(step))


def may_change_targets(step: Any) -> bool:
    """Also true for a user's subclass, which may do anything."""
    return any(
        not type(leaf).__module__.startswith("torchvision.")
        or any(word in type(leaf).__name__ for word in _FOR_TARGETS)
        for leaf in _leaves(step)
    )


@dataclass(frozen=True, slots=True)
class _Hidden:
    """A value that torchvision would take for the image, or for one of its targets."""

    value: Any


class Exchange:
    """One sample's way there and back. `targets` are the paths of what follows the image."""

    def __init__(self, sample: Any, path: Path, targets: Sequence[Path], as_pil: bool) -> None:
        self._torch = extras.require("torch", "torch", 'input="torchvision"')
        self._tv = importlib.import_module("torchvision.tv_tensors")
        self._sample, self._path, self._targets, self._as_pil = sample, path, targets, as_pil
        self._image = value_at(sample, path)
        self._pixels = np.asarray(self._image)
        self._was_last = _has_channels_last(self._image, self._pixels)
        self._size = image_size(self._image)
        self._plain: dict[Path, PlainMask] = {}

    def run(self, function: Callable[[Any], Any]) -> Any:
        given = _map_with_paths(self._sample, self._handed_over)
        if isinstance(given, dict):  # once the image is a plain tensor, it is told by coming first
            given = {self._path[0]: given[self._path[0]], **given}
        if (result := function(given)) is None:
            raise TypeError("the function of Apply returned None: it must return the sample")
        result = _map_with_paths(result, self._taken_back)
        if isinstance(result, dict) and isinstance(self._sample, Mapping):
            result = {**{name: None for name in self._sample if name in result}, **result}
        self._check_counts(result)
        return result

    def _handed_over(self, path: Path, value: Any) -> Any:
        if path == self._path:
            return self._handed_image()
        if path in self._targets and (handed := self._handed_target(path, value)) is not None:
            return handed
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return self._tensor(value)
        if isinstance(value, np.ndarray) or is_pil_image(value) or tv_kind(value):
            return _Hidden(value)
        return value.clone() if isinstance(value, self._torch.Tensor) else value

    def _tensor(self, array: Any) -> Any:
        return self._torch.from_numpy(np.array(array, order="C"))

    def _handed_image(self) -> Any:
        if self._as_pil:
            return as_pil_image(self._pixels)
        planes = np.moveaxis(self._pixels, -1, -3) if self._was_last else self._pixels
        return (self._tv.Video if planes.ndim == 4 else self._tv.Image)(self._tensor(planes))

    def _handed_target(self, path: Path, value: Any) -> Any:
        if tv_kind(value):
            return value.clone()
        if not isinstance(value, Target):
            plain = None if path[-1] in WRAPPERS else plain_mask(value, path, *self._size)
            if plain is None:
                return None
            self._plain[path], value = plain, plain.mask
        if isinstance(value, Boxes):
            boxes = self._tensor(value)
            return self._tv.BoundingBoxes(boxes, format=value.format, canvas_size=self._size)
        if isinstance(value, Keypoints):
            return self._tv.KeyPoints(self._tensor(value.array[..., :2]), canvas_size=self._size)
        return self._tv.Mask(self._tensor(sized_mask(value, path, *self._size)))

    def _taken_back(self, path: Path, value: Any) -> Any:
        if isinstance(value, _Hidden):
            return value.value
        if is_pil_image(value):
            return np.atleast_3d(np.array(value))
        if not isinstance(value, self._torch.Tensor):
            return value
        if path == self._path or tv_kind(value) in ("Image", "Video"):
            return still_a_clip(self._image, self._image_back(value.detach().numpy()))
        if path in self._plain:
            return self._plain[path].restored(value.numpy())
        before = _value_or_none(self._sample, path)
        if isinstance(before, self._torch.Tensor):
            return value
        if isinstance(before, Keypoints) and before.shape[-1] == 3:
            return _with_visibility(value, before, path)
        target = as_target(value)
        if isinstance(target, Mask) and isinstance(before, Mask):
            return Mask(target.array, before.fill)
        return value.detach().numpy() if target is None else target

    def _image_back(self, planes: Array) -> Any:
        """Floats that were made of bytes stay CHW, as after `ToTensor`."""
        was_floats = self._was_last and planes.dtype == self._pixels.dtype
        if planes.ndim < 3 or not (planes.dtype == np.uint8 or was_floats):
            return planes
        return np.ascontiguousarray(np.moveaxis(planes, -3, -1))

    def _check_counts(self, result: Any) -> None:
        """`SanitizeBoundingBoxes` drops from the labels, and not from the fields beside them."""
        for path in self._targets:
            before, after = value_at(self._sample, path), _value_or_none(result, path)
            is_boxes = isinstance(before, Boxes) or tv_kind(before) == "BoundingBoxes"
            if is_boxes and is_array_like(after) and len(after) != len(before):
                for field in object_fields(self._sample, path[:-1], path, strict=False)[0]:
                    kept = _value_or_none(result, field)
                    if kept is not None and len(kept) != len(after):
                        raise _left_unmatched(field)


def _left_unmatched(path: Path) -> ValueError:
    return ValueError(
        f"torchvision dropped objects, and {path_name(path)} no longer matches the others. Put "
        "al.DropEmptyBoxes() after Apply, in place of the step that drops them"
    )


def _with_visibility(points: Any, before: Keypoints, path: Path) -> Any:
    if tuple(points.shape[:-1]) != before.shape[:-1]:
        raise _left_unmatched(path)
    values = np.concatenate([points.numpy(), before.array[..., 2:]], -1)
    if not is_target(points):
        return values
    hide_outside(values, *points.canvas_size)
    return Keypoints(values)


def _has_channels_last(image: Any, pixels: Array) -> bool:
    if pixels.ndim < 3 or tv_kind(image):
        return False
    return pixels.shape[-1] <= 4 and (pixels.dtype == np.uint8 or pixels.shape[-3] > 4)


def image_size(image: Any) -> tuple[int, int]:
    """Height and width, in either layout."""
    pixels = np.asarray(image)
    if pixels.ndim < 2:
        raise ValueError(f"Apply needs an image, not the shape {pixels.shape}")
    height, width = pixels.shape[-3:-1] if _has_channels_last(image, pixels) else pixels.shape[-2:]
    return height, width


def _value_or_none(sample: Any, path: Path) -> Any:
    for key in path:
        if not isinstance(sample, Mapping | tuple | list):
            return None
        sample = (sample if isinstance(sample, Mapping) else dict(enumerate(sample))).get(key)
    return sample


def _map_with_paths(part: Any, change: Callable[[Path, Any], Any], at: Path = ()) -> Any:
    if isinstance(part, Mapping):
        return {key: _map_with_paths(value, change, (*at, key)) for key, value in part.items()}
    if isinstance(part, tuple | list):
        changed = (_map_with_paths(value, change, (*at, n)) for n, value in enumerate(part))
        return rebuild_sequence(part, changed)
    return change(at, part)
