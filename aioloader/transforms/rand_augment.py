"""RandAugment (Cubuk and others, 2020) and TrivialAugment (Müller and Hutter, 2021), with
torchvision's operations and strengths."""

from typing import Any, NamedTuple

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, replace_at, value_at
from aioloader.transforms import checks
from aioloader.transforms.geometry import MovesMasks
from aioloader.transforms.layouts import as_image
from aioloader.transforms.warps import WARP_INTERPOLATIONS, Warp, rotation

_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCERS = ("Brightness", "Color", "Contrast", "Sharpness")
_OPERATIONS = (
    "Identity",
    *_WARPS,
    *_ENHANCERS,
    "Posterize",
    "Solarize",
    "AutoContrast",
    "Equalize",
)


class _Limits(NamedTuple):
    """What the operations do at full strength."""

    shear: float
    shift: float
    degrees: float
    enhancement: float
    bits_dropped: int
    shift_is_share: bool
    """Of the image's side. Otherwise it is in pixels."""


class _Augment(MovesMasks):
    _random = True
    _limits: _Limits
    interpolation: str
    fill: Any

    def _draw(self, rng: Any) -> list[tuple[float, float, float]]:
        """For each operation, three numbers up to 1: its choice, its side and its strength."""
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Any) -> Any:
        path = self._find(sample)
        given = as_image(value_at(sample, path), self)
        image = np.atleast_3d(given)
        height, width, channels = image.shape
        if image.dtype != np.uint8 or channels not in (1, 3):
            raise ValueError(
                f"{self._name} needs a grey or RGB image of uint8, not {given.dtype} {given.shape}"
            )
        sample = self._move_mask(sample, given, [])  # what can't follow fails whatever is drawn
        limits = self._limits
        for choice, side, strength in self._draw(rng):
            name, sign = _OPERATIONS[int(choice * len(_OPERATIONS))], -1 if side < 0.5 else 1
            if name in _WARPS:
                warp = _warp(name, sign * strength, limits, height, width)
                warp = warp._replace(interpolation=self.interpolation, fill=self.fill)
                sample, image = self._move_mask(sample, image, [warp]), warp.apply(image)
            elif name != "Identity":
                image = _recolour(name, strength, sign, limits, image)
        return replace_at(sample, path, image.reshape(given.shape).copy())


class RandAugment(_Augment):
    """`num_ops` random operations on a uint8 image, each at the strength `magnitude`."""

    _limits = _Limits(0.3, 150 / 331, 30, 0.9, 4, shift_is_share=True)

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: float | tuple[float, ...] | None = None,
    ) -> None:
        self.num_ops = arguments.integer("num_ops", num_ops, minimum=0)
        self.magnitude = arguments.integer("magnitude", magnitude, minimum=0)
        self.num_magnitude_bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2)
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(
                f"magnitude must be below num_magnitude_bins, which is {num_magnitude_bins}, "
                f"not {magnitude}"
            )
        self.interpolation = checks.interpolation(interpolation, allowed=WARP_INTERPOLATIONS)
        self.fill = checks.fill(fill)

    def _draw(self, rng: Any) -> list[tuple[float, float, float]]:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        return [(choice, side, strength) for choice, side in rng.random((self.num_ops, 2)).tolist()]


class TrivialAugmentWide(_Augment):
    """One random operation on a uint8 image, at one of `num_magnitude_bins` strengths."""

    _limits = _Limits(0.99, 32, 135, 0.99, 6, shift_is_share=False)

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: float | tuple[float, ...] | None = None,
    ) -> None:
        self.num_magnitude_bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2)
        self.interpolation = checks.interpolation(interpolation, allowed=WARP_INTERPOLATIONS)
        self.fill = checks.fill(fill)

    def _draw(self, rng: Any) -> list[tuple[float, float, float]]:
        choice, side, level = rng.random(3).tolist()
        bins = self.num_magnitude_bins
        return [(choice, side, int(level * bins) / (bins - 1))]


def _warp(name: str, amount: float, limits: _Limits, height: int, width: int) -> Warp:
    if name == "Rotate":
        return rotation(amount * limits.degrees, height, width)
    shear, shift = amount * limits.shear, amount * limits.shift
    across, down = (width, height) if limits.shift_is_share else (1, 1)
    matrices = {
        "ShearX": (1, shear, 0, 0, 1, 0),
        "ShearY": (1, 0, 0, shear, 1, 0),
        "TranslateX": (1, 0, -int(shift * across), 0, 1, 0),
        "TranslateY": (1, 0, 0, 0, 1, -int(shift * down)),
    }
    return Warp(matrices[name], height, width)


def _recolour(name: str, strength: float, sign: int, limits: _Limits, pixels: Array) -> Array:
    from PIL import Image, ImageEnhance, ImageOps

    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    if name in _ENHANCERS:
        image = getattr(ImageEnhance, name)(image).enhance(1 + sign * strength * limits.enhancement)
    elif name == "Posterize":
        image = ImageOps.posterize(image, 8 - round(limits.bits_dropped * strength))
    elif name == "Solarize":
        image = ImageOps.solarize(image, int(np.ceil(255 * (1 - strength))))
    else:
        image = ImageOps.equalize(image) if name == "Equalize" else ImageOps.autocontrast(image)
    return np.atleast_3d(np.asarray(image))
