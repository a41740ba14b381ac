"""Changes of brightness and colour. Arguments and results follow torchvision's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.codecs import native
from aioloader.codecs.resize import restore_dtype
from aioloader.sample import Array
from aioloader.transforms import checks
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.layouts import as_image, white_of

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
_PRIMARIES = np.array([0, 2, 4])[:, None, None]
"""Where red, green and blue lie on a colour wheel of six steps."""


def _count_colours(image: Array, transform: Transform) -> int:
    """3 or 1. A channel after those is alpha."""
    channels = np.atleast_3d(image).shape[2]
    if channels > 4 or (image.dtype.kind != "f" and white_of(image.dtype) == 1):
        raise ValueError(
            f"{type(transform).__name__} needs a grey or RGB image of uint8, uint16 or floats, not "
            f"{image.dtype} {image.shape}"
        )
    return 3 if channels >= 3 else 1


class _Planes:
    """An image's colours, one plane each, so that NumPy's inner loops cover whole images."""

    def __init__(self, image: Array, transform: Transform) -> None:
        self._image, self.white = image, white_of(image.dtype)
        channels = np.atleast_3d(image).transpose(2, 0, 1)
        colours = _count_colours(image, transform)
        self.levels, self.alpha = channels[:colours].astype(np.float32, "C"), channels[colours:]

    def luma(self) -> Array:
        grey: Array = (self.levels * _LUMA).sum(axis=0) if len(self.levels) == 3 else self.levels[0]
        return grey

    def blend(self, other: Any, factor: float) -> None:
        self.levels *= np.float32(factor)
        if other is not None:
            self.levels += other * np.float32(1 - factor)
        if factor > 1:
            self.levels.clip(0, self.white, out=self.levels)

    def turn_hue(self, turns: float) -> None:
        """The same as going through HSV, but with hue in units of each pixel's chroma, which
        spares the divisions and the branches."""
        red, green, blue = levels = self.levels
        least, most = levels.min(axis=0), levels.max(axis=0)
        chroma = most - least
        from_red = np.copysign((green + blue - red) + (chroma - least), green - blue)
        offsets = ((6 * turns - _PRIMARIES + 3) % 6 - 3).astype(np.float32)
        np.multiply(chroma, offsets, out=levels)
        levels += from_red
        np.abs(levels, out=levels)
        levels -= 3 * chroma
        np.abs(levels, out=levels)  # now each pixel's distance from the primary's opposite
        levels += least - chroma
        np.maximum(levels, least, out=levels)
        np.minimum(levels, most, out=levels)

    def image(self) -> Array:
        """It uses up the planes."""
        if self._image.dtype.kind == "u":
            self.levels += 0.5  # the cast rounds down
        image = np.empty(self._image.shape, self._image.dtype)
        for channel, plane in enumerate([*self.levels, *self.alpha]):
            np.atleast_3d(image)[..., channel] = plane
        return image


class ColorJitter(Transform):
    """Random brightness, contrast, saturation and hue, in a random order.

    Each is a range of factors, or how far either side of 1 it reaches. Hue is in turns of the
    colour wheel, up to 0.5 either side of 0. Float images are taken to lie in [0, 1].
    """

    _kind, _random = IMAGE, True

    def __init__(
        self,
        brightness: float | Sequence[float] | None = 0,
        contrast: float | Sequence[float] | None = 0,
        saturation: float | Sequence[float] | None = 0,
        hue: float | Sequence[float] | None = 0,
    ) -> None:
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        self.brightness, self.contrast, self.saturation = (
            checks.around(name, 0 if reach is None else reach, 1, least=0)
            for name, reach in given.items()
        )
        self.hue = checks.around("hue", 0 if hue is None else hue, 0, -0.5, 0.5)

    def _change(self, value: Any, rng: Any) -> Any:
        image, adjustments = as_image(value, self), self._draw(rng)
        if (adjusted := native.adjust(image, adjustments)) is not None:
            return adjusted
        planes = _Planes(image, self)
        if planes.white == 1 and not -0.5 <= planes.levels.min() <= planes.levels.max() <= 1.5:
            raise ValueError("ColorJitter takes floats in [0, 1]: put it before any arithmetic")
        coloured = len(planes.levels) == 3
        for name, amount in adjustments:
            if name == "brightness":
                planes.blend(None, amount)
            elif name == "contrast":
                means = planes.levels.mean(axis=(1, 2), keepdims=True)
                planes.blend((means * _LUMA).sum() if coloured else means, amount)
            elif name == "saturation" and coloured:
                planes.blend(planes.luma(), amount)
            elif coloured:
                planes.turn_hue(amount)
        return planes.image()

    def _draw(self, rng: Any) -> list[tuple[str, float]]:
        """The adjustments that change something, in their order."""
        draws, adjustments = rng.random(8).tolist(), []
        for step in sorted(range(4), key=draws[4:].__getitem__):
            low, high = getattr(self, name := native.ADJUSTMENTS[step])
            amount = low + draws[step] * (high - low)
            if amount != (0 if name == "hue" else 1):
                adjustments.append((name, amount))
        return adjustments


class Grayscale(Transform):
    """Luma by ITU-R 601, in 1 channel or 3 equal ones. Alpha is dropped."""

    _kind = IMAGE

    def __init__(self, num_output_channels: int = 1) -> None:
        channels = arguments.integer("num_output_channels", num_output_channels)
        self.num_output_channels = arguments.choice("num_output_channels", channels, (1, 3))

    def _change(self, value: Any, rng: Rng) -> Any:
        return _grey(as_image(value, self), self.num_output_channels, self)


def _grey(image: Array, channels: int, transform: Transform) -> Array:
    if (adjusted := native.adjust(image, [("grey", 0)])) is not None:
        return np.ascontiguousarray(adjusted[..., :channels])
    grey = restore_dtype(_Planes(image, transform).luma(), image.dtype)
    return np.stack([grey] * channels, axis=2)


class RandomGrayscale(Transform):
    """With probability `p`, make an image grey. It keeps its number of channels, and its alpha."""

    _kind, _random = IMAGE, True

    def __init__(self, p: float = 0.1) -> None:
        self.p = arguments.fraction("p", p)

    def _change(self, value: Any, rng: Any) -> Any:
        image = as_image(value, self)
        colours = _count_colours(image, self)
        if rng.random() >= self.p or colours == 1:
            return image.copy()
        return _with_alpha_of(image, _grey(image, 3, self))


class RandomSolarize(Transform):
    """With probability `p`, invert each level from `threshold` up. Alpha is kept.

    `threshold` is in the image's own levels: 128 for half of uint8's, and 0.5 for floats.
    """

    _kind, _random = IMAGE, True

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = arguments.finite("threshold", threshold)
        self.p = arguments.fraction("p", p)

    def _change(self, value: Any, rng: Any) -> Any:
        image = as_image(value, self)
        colours, white = _count_colours(image, self), white_of(image.dtype)
        if white == 1 and self.threshold > 1:
            raise ValueError(
                f"RandomSolarize has the threshold {self.threshold}, but floats lie in [0, 1]"
            )
        if rng.random() >= self.p:
            return image.copy()
        levels = np.atleast_3d(image)[..., :colours]
        if white == 1:
            return _with_alpha_of(image, np.where(levels >= self.threshold, 1 - levels, levels))
        inverted = (levels >= math.ceil(self.threshold)) * image.dtype.type(white)
        return _with_alpha_of(image, levels ^ inverted)  # many times as fast as `where`


def _with_alpha_of(image: Array, colours: Array) -> Array:
    alpha = np.atleast_3d(image)[..., colours.shape[2] :]
    return np.concatenate([colours, alpha], 2) if alpha.size else colours.reshape(image.shape)
