"""Steps for `batch_transform` that mix each sample with the one before it, labels included."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Audio, Path, replace_at, value_at
from aioloader.transforms.base import Transform
from aioloader.transforms.elementwise import as_numbers
from aioloader.transforms.fields import IMAGE, LABELS, NUMERIC, Test, find_field
from aioloader.transforms.geometry import MovesMasks
from aioloader.transforms.layouts import has_fewest_channels_first
from aioloader.transforms.numeric import one_hot


class _Mixing(Transform):
    _random = True

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        label: Hashable | None = None,
        *,
        labels_getter: str = "default",
    ) -> None:
        if labels_getter != "default":
            raise ValueError("in place of labels_getter, name the labels' field with label=")
        self.alpha = arguments.positive("alpha", arguments.finite("alpha", alpha))
        if num_classes is not None:
            num_classes = arguments.integer("num_classes", num_classes, minimum=1)
        self.num_classes, self.label = num_classes, label

    def _mix(self, batch: Any, path: Path, share: float, rng: Any) -> tuple[Any, float]:
        """The batch with mixed values, and the share of each that really is its own."""
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Any) -> Any:
        label_path, path = self._label_path(sample), self._find(sample)
        labels, values = self._soft(value_at(sample, label_path)), value_at(sample, path)
        if len(getattr(values, "samples", values)) != len(labels):
            raise self._not_a_batch()
        mixed, share = self._mix(sample, path, float(rng.beta(self.alpha, self.alpha)), rng)
        return replace_at(mixed, label_path, _blend(labels, share))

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
    are. `label` names their field, where that isn't "label" or "target".
    """

    _kind = NUMERIC._replace(names=(*NUMERIC.names, "audio"))

    def _mix(self, batch: Any, path: Path, share: float, rng: Any) -> tuple[Any, float]:
        values = value_at(batch, path)
        array, dtype = as_numbers(values.samples if isinstance(values, Audio) else values, self)
        mixed: Any = _blend(array.astype(dtype, copy=False), share)
        mixed = Audio(mixed, values.sample_rate) if isinstance(values, Audio) else mixed
        if isinstance(batch, Mapping) and (name := f"{path[0]}_lengths") in batch:
            batch = {**batch, name: np.maximum(batch[name], np.roll(batch[name], 1))}
        return replace_at(batch, path, mixed), share


class CutMix(_Mixing, MovesMasks):
    """Paste one rectangle of each image into the next, and blend labels by area: see `MixUp`."""

    _kind = IMAGE._replace(tests=(Test(lambda value: getattr(value, "ndim", 0) in (3, 4)),))

    def _mix(self, batch: Any, path: Path, share: float, rng: Any) -> tuple[Any, float]:
        paths = [path] if self._mask is None else [path, find_field(batch, IMAGE, self._mask, self)]
        copies = [np.array(value_at(batch, each)) for each in paths]
        views = list(map(_channels_last, copies))
        height, width = size = views[0].shape[1:3]
        if views[-1].shape[1:3] != size:
            raise ValueError(
                f"the masks have shape {copies[1].shape}, and the images {copies[0].shape}"
            )
        rows, columns = (_span(length, math.sqrt(1 - share), rng) for length in size)
        for each, mixed, pixels in zip(paths, copies, views, strict=True):
            pixels[:, rows, columns] = np.roll(pixels[:, rows, columns], 1, axis=0)
            batch = replace_at(batch, each, mixed)
        return batch, 1 - (rows.stop - rows.start) * (columns.stop - columns.start) / (
            height * width
        )


def _channels_last(images: Array) -> Array:
    if images.ndim not in (3, 4):
        raise ValueError(f"CutMix needs a batch of images, not the shape {images.shape}")
    return images.transpose(0, 2, 3, 1) if has_fewest_channels_first(images.shape[1:]) else images


def _span(length: int, share: float, rng: Any) -> slice:
    middle, reach = int(rng.integers(length)), int(length * share / 2)
    return slice(max(0, middle - reach), min(length, middle + reach))
