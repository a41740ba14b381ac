"""Steps for `batch_transform` that mix each sample with the one before it, labels included."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Audio, Path, is_array_like, replace_at, value_at
from aioloader.targets import Mask, as_target, like
from aioloader.transforms.base import Transform
from aioloader.transforms.elementwise import as_numbers
from aioloader.transforms.fields import (
    ANY_TARGET_NAME,
    IMAGE,
    LABELS,
    MASKS,
    NUMERIC,
    Test,
    find_field,
    path_name,
)
from aioloader.transforms.following import find_targets
from aioloader.transforms.frames import with_frames
from aioloader.transforms.geometry import MovesMasks
from aioloader.transforms.layouts import has_fewest_channels_first
from aioloader.transforms.numeric import one_hot

_CLIPS = Test(lambda value: getattr(value, "ndim", 0) == 5, "(?!video$).*")


def _is_images(value: Any) -> bool:
    return getattr(value, "ndim", 0) in (3, 4, 5)


class _Mixing(Transform):
    _random = True
    _pastes = False
    """It copies pixels without blending them, which it can do to a mask too."""

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        label: Hashable | None = None,
        *,
        label_smoothing: float = 0.0,
        labels_getter: str = "default",
    ) -> None:
        if labels_getter != "default":
            raise ValueError("in place of labels_getter, name the labels' field with label=")
        self.alpha = arguments.positive("alpha", arguments.finite("alpha", alpha))
        if num_classes is not None:
            num_classes = arguments.integer("num_classes", num_classes, minimum=1)
        self.num_classes, self.label = num_classes, label
        self.label_smoothing = arguments.fraction("label_smoothing", label_smoothing)

    def _count_views(self, sample: Any, paths: list[Path]) -> int:
        raise ValueError(
            f"{self._name} mixes one image for each label, and the batch has several views. Mix "
            "them in a batch_transform of your own"
        )

    def _mix(self, batch: Any, paths: list[Path], share: float, rng: Any) -> tuple[Any, float]:
        """The batch with mixed values, and the share of each that really is its own.

        The first of `paths` leads to the values, and the others to their masks.
        """
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Any) -> Any:
        label_path, path = self._label_path(sample), self._find(sample)
        masks = self._masks(sample, path, label_path)
        labels, values = self._soft(value_at(sample, label_path)), value_at(sample, path)
        if len(getattr(values, "samples", values)) != len(labels):
            raise self._not_a_batch()
        mixed, share = self._mix(sample, [path, *masks], rng.beta(self.alpha, self.alpha), rng)
        return replace_at(mixed, label_path, _blend(self._smoothed(labels), share))

    def _smoothed(self, labels: Array) -> Array:
        if not self.label_smoothing:
            return labels
        if labels.ndim != 2 or labels.shape[1] < 2:
            raise ValueError(
                f"label_smoothing needs num_classes or a row of shares for each sample, not labels "
                f"of shape {labels.shape}"
            )
        if labels.min() < 0 or labels.max() > 1:
            raise ValueError(
                "label_smoothing needs classes' shares, from 0 to 1, and these labels go from "
                f"{labels.min():g} to {labels.max():g}. Leave it out for other targets"
            )
        kept: Array = labels * (1 - self.label_smoothing)
        return kept + self.label_smoothing / int(labels.shape[1])

    def _masks(self, batch: Any, path: Path, labels: Path) -> list[Path]:
        """Where the masks of these images are. It raises for targets that can't be mixed."""
        images, masks = value_at(batch, path), []
        if getattr(images, "ndim", 0) < 4 and path[-1:] != ("image",):
            return []
        for found in find_targets(batch, path):
            value, target = value_at(batch, found), as_target(value_at(batch, found))
            if target is None and found[-1] in MASKS:
                if found == labels or not _lies_in(value, images):
                    continue
            elif target is None and found == labels:
                continue
            is_mask = isinstance(target, Mask) or (target is None and found[-1] in MASKS)
            is_stacked = is_array_like(value) and not isinstance(value_at(batch, found[:-1]), list)
            if not (self._pastes and is_mask and is_stacked and found[-1] != "masks"):
                raise ValueError(
                    f"{self._name} can't mix {path_name(found)}, which would no longer fit its "
                    "image. Leave it out with al.Select"
                )
            masks.append(found)
        return masks

    def _label_path(self, batch: Any) -> Path:
        label = self.label
        if label is None and isinstance(batch, Mapping):
            label = next((name for name in LABELS if name in batch), None)
        elif label is None and isinstance(batch, tuple) and len(batch) > 1:
            label = 1
        if label is None:
            raise ValueError(f"{type(self).__name__} found no labels to mix: name them with label=")
        return find_field(batch, self._kind, label, self)

    def _soft(self, labels: Any) -> Array:
        array, dtype = as_numbers(labels, self)
        if not array.ndim:
            raise self._not_a_batch()
        name, classes = type(self).__name__, self.num_classes
        if classes is not None and array.shape[1:] != (classes,):
            if array.size != len(array):
                raise ValueError(
                    f"{name} needs a class number or {classes} shares for each sample, not labels "
                    f"of shape {array.shape}"
                )
            return one_hot(array.ravel(), classes)
        if classes is None and array.dtype.kind != "f" and (array.ndim == 1 or array.max() > 1):
            raise ValueError(f"{name} needs num_classes, to mix class numbers")
        return array.astype(dtype, copy=False)

    def _not_a_batch(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} mixes the samples of a batch: pass it to the loader as "
            "batch_transform"
        )


def _blend(values: Array, share: float) -> Array:
    mixed = np.roll(values, 1, axis=0)
    mixed *= 1 - share
    for row in range(len(values)):
        mixed[row] += values[row] * share
    return mixed


class MixUp(_Mixing):
    """Blend samples by one weight a batch, from Beta(`alpha`, `alpha`).

    Class numbers become float32 rows of `num_classes`. Rows and float targets are blended as they
    are. `label` names their field, where that isn't "label" or "target". `label_smoothing` is the
    share of each label that is spread evenly over all classes.
    """

    _kind = NUMERIC._replace(names=(*NUMERIC.names, "audio"), tests=(_CLIPS, *NUMERIC.tests))

    def _mix(self, batch: Any, paths: list[Path], share: float, rng: Any) -> tuple[Any, float]:
        values = value_at(batch, path := paths[0])
        array, dtype = as_numbers(values.samples if isinstance(values, Audio) else values, self)
        mixed: Any = _blend(array.astype(dtype, copy=False), share)
        mixed = Audio(mixed, values.sample_rate) if isinstance(values, Audio) else mixed
        mixed = with_frames(values, mixed)
        if isinstance(batch, Mapping) and (name := f"{path[0]}_lengths") in batch:
            batch = {**batch, name: np.maximum(batch[name], np.roll(batch[name], 1))}
        return replace_at(batch, path, mixed), share


class CutMix(_Mixing, MovesMasks):
    """Paste one rectangle of each image into the next, and blend labels by area: see `MixUp`."""

    _kind = IMAGE._replace(tests=(_CLIPS, Test(_is_images, ANY_TARGET_NAME)))
    _pastes = True

    def _mix(self, batch: Any, paths: list[Path], share: float, rng: Any) -> tuple[Any, float]:
        if self._mask is not None:
            paths = list(dict.fromkeys([*paths, find_field(batch, IMAGE, self._mask, self)]))
        values = [value_at(batch, path) for path in paths]
        images, *masks = copies = [np.array(value) for value in values]
        if not _is_images(images):
            raise ValueError(f"CutMix needs a batch of images, not the shape {images.shape}")
        planes = [_planes(images)]
        height, width = size = planes[0].shape[-2:]
        for mask in masks:
            if not _lies_in(mask, images) or len(mask) != len(images):
                raise ValueError(
                    f"the masks have shape {mask.shape}, and the images {images.shape}"
                )
            planes.append(mask if mask.shape[-2:] == size else np.moveaxis(mask, -1, -3))
        rows, columns = (_span(length, math.sqrt(1 - share), rng) for length in size)
        for path, value, mixed, pixels in zip(paths, values, copies, planes, strict=True):
            pixels[..., rows, columns] = np.roll(pixels[..., rows, columns], 1, axis=0)
            target = as_target(value)
            mixed = (
                like(value, target._with(mixed), size)
                if target is not None
                else with_frames(value, mixed)
            )
            batch = replace_at(batch, path, mixed)
        area = (rows.stop - rows.start) * (columns.stop - columns.start)
        return batch, 1 - area / (height * width)

    def _masks(self, batch: Any, path: Path, labels: Path) -> list[Path]:
        """One that is named with `on` is pasted whatever it is called."""
        if self._mask is not None:
            batch = replace_at(batch, find_field(batch, IMAGE, self._mask, self), None)
        return super()._masks(batch, path, labels)


def _planes(images: Array) -> Array:
    """A view of a batch in which the last axes are rows and columns."""
    if images.ndim < 4 or has_fewest_channels_first(images.shape[-3:]):
        return images
    return np.moveaxis(images, -1, -3)


def _lies_in(masks: Any, images: Any) -> bool:
    """Whether it has the images' rows and columns, before its channels or after them."""
    size = _planes(np.asarray(images)).shape[-2:]
    shape = (len(masks), *np.shape(masks[0])) if len(masks) else ()
    return size in (shape[1:][-2:], shape[1:][-3:-1])


def _span(length: int, share: float, rng: Any) -> slice:
    middle, reach = int(rng.integers(length)), int(length * share / 2)
    return slice(max(0, middle - reach), min(length, middle + reach))
