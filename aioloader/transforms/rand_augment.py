"""RandAugment (Cubuk and others, 2020), with torchvision's operations and strengths."""

from typing import Any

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

_MOST_SHEAR, _MOST_SHIFT, _MOST_DEGREES, _MOST_ENHANCEMENT = 0.3, 150 / 331, 30, 0.9


class RandAugment(MovesMasks):
    """`num_ops` random operations on a uint8 image, each at the strength `magnitude`."""

    _random = True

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

    def _apply(self, sample: Any, rng: Any) -> Any:
        path = self._find(sample)
        given = as_image(value_at(sample, path), self)
        sample = self._move_mask(sample, given, [])  # what can't follow fails whatever is drawn
        image = np.atleast_3d(given)
        if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
            raise ValueError(
                f"RandAugment needs a grey or RGB image of uint8, not {given.dtype} {given.shape}"
            )
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        for choice, side in rng.random((self.num_ops, 2)).tolist():
            name, sign = _OPERATIONS[int(choice * len(_OPERATIONS))], -1 if side < 0.5 else 1
            if name in _WARPS:
                warp = _warp(name, sign * strength, image.shape[0], image.shape[1])
                warp = warp._replace(interpolation=self.interpolation, fill=self.fill)
                sample, image = self._move_mask(sample, image, [warp]), warp.apply(image)
            elif name != "Identity":
                image = _recolour(name, strength, sign, image)
        return replace_at(sample, path, image.reshape(given.shape).copy())


def _warp(name: str, amount: float, height: int, width: int) -> Warp:
    if name == "Rotate":
        return rotation(amount * _MOST_DEGREES, height, width)
    shear, shift = amount * _MOST_SHEAR, amount * _MOST_SHIFT
    matrices = {
        "ShearX": (1, shear, 0, 0, 1, 0),
        "ShearY": (1, 0, 0, shear, 1, 0),
        "TranslateX": (1, 0, -int(shift * width), 0, 1, 0),
        "TranslateY": (1, 0, 0, 0, 1, -int(shift * height)),
    }
    return Warp(matrices[name], height, width)


def _recolour(name: str, strength: float, sign: int, pixels: Array) -> Array:
    from PIL import Image, ImageEnhance, ImageOps

    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    if name in _ENHANCERS:
        image = getattr(ImageEnhance, name)(image).enhance(1 + sign * strength * _MOST_ENHANCEMENT)
    elif name == "Posterize":
        image = ImageOps.posterize(image, 8 - round(4 * strength))
    elif name == "Solarize":
        image = ImageOps.solarize(image, int(np.ceil(255 * (1 - strength))))
    else:
        image = ImageOps.equalize(image) if name == "Equalize" else ImageOps.autocontrast(image)
    return np.atleast_3d(np.asarray(image))
