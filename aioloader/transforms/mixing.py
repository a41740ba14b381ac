"""Steps for `batch_transform` that mix each sample with the one before it, labels included."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Audio, Path, replace_at, value_at
from aioloader.transforms.base import Transform
from aioloader.transforms.elementwise import as_numbers
from aioloader.transforms.fields import IMAGE, LABELS, SIGNAL, find_field
from aioloader.transforms.layouts import looks_channels_first
from aioloader.transforms.numeric import one_hot


class _Mixing(Transform):
    _random = True

    def __init__(
        self, alpha: float = 1.0, num_classes: int | None = None, label: Hashable | None = None
    ) -> None:
        self.alpha = arguments.positive("alpha", arguments.finite("alpha", alpha))
        if num_classes is not None:
            num_classes = arguments.integer("num_classes", num_classes, minimum=1)
        self.num_classes, self.label = num_classes, label

    def _mix(self, values: Any, share: float, rng: Any) -> tuple[Any, float]:
        """The mixed values, and the share of each that really is its own."""
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Any) -> Any:
        label_path, path = self._label_path(sample), self._find(sample)
        labels, values = self._soft(value_at(sample, label_path)), value_at(sample, path)
        if len(getattr(values, "samples", values)) != len(labels):
            raise self._not_a_batch()
        mixed, share = self._mix(values, float(rng.beta(self.alpha, self.alpha)), rng)
        return replace_at(replace_at(sample, path, mixed), label_path, _blend(labels, share))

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
        if array.ndim > 1 or (array.dtype.kind == "f" and self.num_classes is None):
            return array.astype(dtype, copy=False)
        if self.num_classes is None:
            raise ValueError(f"{type(self).__name__} needs num_classes, to mix class numbers")
        return one_hot(array, self.num_classes)

    def _not_a_batch(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} mixes the samples of a batch: pass it to the loader as "
            "batch_transform"
        )


def _blend(values: Array, share: float) -> Array:
    mixed = np.roll(values, 1, axis=0)
    mixed *= 1 - share
    for row, own in zip(mixed.reshape(len(values), -1), values, strict=True):
        row += own.ravel() * share
    return mixed


class MixUp(_Mixing):
    """Blend samples by one weight a batch, from Beta(`alpha`, `alpha`).

    Class numbers become float32 rows of `num_classes`. Rows and float targets are blended as they
    are. `label` names their field, where that isn't "label" or "target".
    """

    _kind = SIGNAL

    def _mix(self, values: Any, share: float, rng: Any) -> tuple[Any, float]:
        if isinstance(values, Audio):
            return Audio(self._mix(values.samples, share, rng)[0], values.sample_rate), share
        array, dtype = as_numbers(values, self)
        return _blend(array.astype(dtype, "C", copy=False), share), share


class CutMix(_Mixing):
    """Paste one rectangle of each image into the next, and blend labels by area: see `MixUp`."""

    _kind = IMAGE._replace(tests=(lambda value: getattr(value, "ndim", 0) in (3, 4),))

    def _mix(self, values: Any, share: float, rng: Any) -> tuple[Any, float]:
        images = np.array(values)
        if images.ndim not in (3, 4):
            raise ValueError(f"CutMix needs a batch of images, not the shape {images.shape}")
        planar = looks_channels_first(images.shape[1:])
        pixels = images.transpose(0, 2, 3, 1) if planar else images
        spans = []
        for length in pixels.shape[1:3]:
            middle, reach = int(rng.integers(length)), int(length * math.sqrt(1 - share) / 2)
            spans.append(slice(max(0, middle - reach), min(length, middle + reach)))
        patches = pixels[:, spans[0], spans[1]]
        patches[...] = np.roll(patches, 1, axis=0)
        return images, 1 - patches[0].size / images[0].size
