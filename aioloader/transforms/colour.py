"""Changes of brightness and colour. Arguments and results follow torchvision's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.codecs.resize import restore_dtype
from aioloader.sample import Array
from aioloader.transforms import checks
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.layouts import as_image, white_of

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
_PRIMARIES = np.array([0, 2, 4])[:, None, None]
"""Where red, green and blue lie on a colour wheel of six steps."""


class _Planes:
    """An image's colours, one plane each, so that NumPy's inner loops cover whole images."""

    def __init__(self, value: Any, transform: Transform) -> None:
        self._image = image = as_image(value, transform)
        channels = np.atleast_3d(image).transpose(2, 0, 1)
        name, self.white = type(transform).__name__, white_of(image.dtype)
        if len(channels) > 4 or (image.dtype.kind != "f" and self.white == 1):
            raise ValueError(
                f"{name} needs a grey or RGB image of uint8, uint16 or floats, not "
                f"{image.dtype} {image.shape}"
            )
        colours = 3 if len(channels) >= 3 else 1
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
        planes = _Planes(value, self)
        if planes.white == 1 and not -0.5 <= planes.levels.min() <= planes.levels.max() <= 1.5:
            raise ValueError("ColorJitter takes floats in [0, 1]: put it before any arithmetic")
        draws = rng.random(8).tolist()
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        coloured = len(planes.levels) == 3
        for step in sorted(range(4), key=draws[4:].__getitem__):
            low, high = ranges[step]
            amount = low + draws[step] * (high - low)
            if step == 0 and amount != 1:
                planes.blend(None, amount)
            elif step == 1 and amount != 1:
                means = planes.levels.mean(axis=(1, 2), keepdims=True)
                planes.blend((means * _LUMA).sum() if coloured else means, amount)
            elif step == 2 and amount != 1 and coloured:
                planes.blend(planes.luma(), amount)
            elif step == 3 and amount and coloured:
                planes.turn_hue(amount)
        return planes.image()


class Grayscale(Transform):
    """Luma by ITU-R 601, in 1 channel or 3 equal ones. Alpha is dropped."""

    _kind = IMAGE

    def __init__(self, num_output_channels: int = 1) -> None:
        channels = arguments.integer("num_output_channels", num_output_channels)
        self.num_output_channels = arguments.choice("num_output_channels", channels, (1, 3))

    def _change(self, value: Any, rng: Rng) -> Any:
        grey = restore_dtype(_Planes(value, self).luma(), np.asarray(value).dtype)
        return np.stack([grey] * self.num_output_channels, axis=2)
