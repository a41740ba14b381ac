"""Crops, resizes, flips and turns. Arguments and results follow torchvision's."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Path, replace_at, value_at
from aioloader.targets import Mask, as_target
from aioloader.transforms import checks
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.following import followers, move_targets, moved_target
from aioloader.transforms.layouts import as_image
from aioloader.transforms.moves import Crop, Flip, Margin, Mirror, Move, Scale, Trim, moved_image
from aioloader.transforms.warps import WARP_INTERPOLATIONS, affine, rotation

_CROP_ATTEMPTS = 10


class MovesMasks(Transform):
    _kind, _moves_pixels = IMAGE, True

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """Act on `field`, and move the field `mask` with it, without blending its values."""
        return self._replace(_field=field, _mask=mask)

    def _may_change(self, sample: Any) -> set[Path]:
        paths = super()._may_change(sample)
        return paths.union(*(followers(sample, path, self) for path in paths))

    def _move_mask(self, sample: Any, image: Array, moves: Sequence[Move]) -> Any:
        """The sample with its targets moved. `image` is as it was before `moves`."""
        return move_targets(sample, self._find(sample), image.shape[0], image.shape[1], moves, self)


class Geometric(MovesMasks):
    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        value = value_at(sample, path)
        if (self._field is not None or not path) and _is_mask(value):
            height, width = value.shape[-2:]
            moves = self._draw(height, width, rng)
            return replace_at(sample, path, moved_target(value, path, height, width, moves))
        image = as_image(value, self)
        height, width = image.shape[:2]
        moves = self._draw(height, width, rng)
        sample = move_targets(sample, path, height, width, moves, self)
        return replace_at(sample, path, moved_image(image, moves))


def _is_mask(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(as_target(value), Mask)


class Resize(Geometric):
    """Scale to `(height, width)`, or the shorter side to `size`. `max_size` caps the longer.

    With a `size` of None, the longer side becomes `max_size`.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        if size is None and max_size is not None:
            size = max_size = arguments.integer("max_size", max_size, minimum=1)
        lengths = checks.lengths("size", size, (1, 2), minimum=1)
        self.size = lengths[0] if len(lengths) == 1 else checks.size(lengths)
        self.interpolation = checks.interpolation(interpolation, antialias)
        if max_size is not None:
            if len(lengths) == 2:
                raise ValueError("max_size goes with one size, not with (height, width)")
            max_size = arguments.integer("max_size", max_size, minimum=lengths[0])
        self.max_size = max_size

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        if isinstance(self.size, tuple):
            return [Scale(*self.size, self.interpolation)]
        short, long = self.size, int(self.size * max(height, width) / min(height, width))
        if self.max_size is not None and long > self.max_size:
            short, long = max(1, int(self.max_size * short / long)), self.max_size
        height, width = (short, long) if height < width else (long, short)
        return [Scale(height, width, self.interpolation)]


class CenterCrop(Geometric):
    """Cut out the middle. A smaller image is first padded with zeros."""

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = checks.size(size)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        down, across = max(0, self.size[0] - height), max(0, self.size[1] - width)
        top = round((height + down - self.size[0]) / 2)
        left = round((width + across - self.size[1]) / 2)
        pad = Margin(across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
        crop = Crop(top, left, *self.size)
        return [pad, crop] if down or across else [crop]


class RandomCrop(Geometric):
    """Cut at a random place. `padding` is one width, (x, y) or (left, top, right, bottom)."""

    _random = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: float | tuple[float, ...] | None = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size = checks.size(size)
        self.padding = checks.padding(0 if padding is None else padding)
        self.pad_if_needed = arguments.flag("pad_if_needed", pad_if_needed)
        self.fill = checks.fill(fill)
        self.padding_mode = checks.padding_mode(padding_mode)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        left, top, right, bottom = self.padding
        down = max(0, self.size[0] - height - top - bottom)
        across = max(0, self.size[1] - width - left - right)
        if (down or across) and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop can't cut {self.size} from an image of size {(height, width)}. "
                "Resize it first, or pass pad_if_needed=True"
            )
        widths = (left + across, top + down, right + across, bottom + down)
        pad = Margin(*widths, self.fill, self.padding_mode)
        height, width = pad.size_after(height, width)
        y, x = rng.random(), rng.random()
        top, left = int(y * (height - self.size[0] + 1)), int(x * (width - self.size[1] + 1))
        crop = Crop(top, left, *self.size)
        return [pad, crop] if any(widths) else [crop]


class RandomResizedCrop(Geometric):
    """Cut a random share `scale` of the area at a random `ratio`, and resize it to `size`."""

    _random = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.size = checks.size(size)
        self.scale = checks.interval("scale", scale, least=0)
        self.ratio = checks.bounds("ratio", ratio)
        self.interpolation = checks.interpolation(interpolation, antialias)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        return [self._draw_crop(height, width, rng), Scale(*self.size, self.interpolation)]

    def _draw_crop(self, height: int, width: int, rng: Any) -> Crop:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        draw = rng.random  # one at a time, since NumPy gives up the GIL to fill an array
        for _ in range(_CROP_ATTEMPTS):
            share, shape, y, x = draw(), draw(), draw(), draw()
            area = height * width * (least + share * (most - least))
            ratio = narrowest * (widest / narrowest) ** shape
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(y * (height - rows + 1)), int(x * (width - columns + 1))
                return Crop(top, left, rows, columns)
        rows = max(1, min(height, round(width / narrowest)))
        columns = max(1, min(width, round(height * widest)))
        return Crop((height - rows) // 2, (width - columns) // 2, rows, columns)


class RandomHorizontalFlip(Geometric):
    """Swap left and right, with probability `p`."""

    _random = True

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.fraction("p", p)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        return [Mirror()] if rng.random() < self.p else []


class RandomVerticalFlip(Geometric):
    """Swap top and bottom, with probability `p`."""

    _random = True

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.fraction("p", p)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        return [Flip()] if rng.random() < self.p else []


class Pad(Geometric):
    """Add a border of one width, (x, y) or (left, top, right, bottom). A negative one cuts."""

    def __init__(
        self,
        padding: int | Sequence[int],
        fill: float | tuple[float, ...] | None = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.padding = checks.padding(padding, minimum=None)
        self.fill = checks.fill(fill)
        self.padding_mode = checks.padding_mode(padding_mode)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        left, top, right, bottom = (max(0, side) for side in self.padding)
        margin = Margin(left, top, right, bottom, self.fill, self.padding_mode)
        if min(self.padding) >= 0:
            return [margin]
        left, top, right, bottom = (max(0, -side) for side in self.padding)
        if top + bottom >= height or left + right >= width:
            raise ValueError(f"Pad{self.padding} leaves nothing of an image of {(height, width)}")
        return [Trim(top, left, height - top - bottom, width - left - right), margin]


class RandomRotation(Geometric):
    """Turn anticlockwise by an angle from `(low, high)`, or by up to `degrees` either way.

    `expand` enlarges the result to hold the whole image, and `center` is (x, y).
    """

    _random = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: float | tuple[float, ...] | None = 0,
    ) -> None:
        self.degrees = checks.around("degrees", degrees, 0)
        self.interpolation = checks.interpolation(interpolation, allowed=WARP_INTERPOLATIONS)
        self.expand = arguments.flag("expand", expand)
        self.center = None if center is None else checks.pair("center", center)
        self.fill = checks.fill(fill)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        turn = rotation(rng.uniform(*self.degrees), height, width, self.center, self.expand)
        return [turn._replace(interpolation=self.interpolation, fill=self.fill)]


class RandomAffine(Geometric):
    """Turn clockwise, shift, scale and shear at once, keeping the image's size.

    `translate` is the largest shift as shares of (width, height), and `scale` is (low, high).
    `shear` is in degrees: up to one number either way or (low, high) along x, or four for x and y.
    """

    _random = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: float | tuple[float, ...] | None = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self.degrees = checks.around("degrees", degrees, 0)
        shares = checks.pair("translate", (0, 0) if translate is None else translate)
        self.translate = tuple(arguments.fraction("translate", share) for share in shares)
        self.scale = checks.bounds("scale", (1, 1) if scale is None else scale)
        self.shear = _shear(0 if shear is None else shear)
        self.interpolation = checks.interpolation(interpolation, allowed=WARP_INTERPOLATIONS)
        self.fill = checks.fill(fill)
        self.center = None if center is None else checks.pair("center", center)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        degrees = rng.uniform(*self.degrees)
        across, down = self.translate[0] * width, self.translate[1] * height
        shift = round(rng.uniform(-across, across)), round(rng.uniform(-down, down))
        scale = rng.uniform(*self.scale)
        shear = rng.uniform(*self.shear[:2]), rng.uniform(*self.shear[2:])
        warp = affine(degrees, shift, scale, shear, height, width, self.center)
        return [warp._replace(interpolation=self.interpolation, fill=self.fill)]


def _shear(value: Any) -> tuple[float, ...]:
    both = checks.is_sequence(value) and len(value) == 4
    along_x, along_y = (value[:2], value[2:]) if both else (value, 0)
    ends = (*checks.around("shear", along_x, 0), *checks.around("shear", along_y, 0))
    if max(map(abs, ends)) >= 90:
        raise ValueError(f"shear must be less than 90 degrees either way, not {value!r}")
    return ends
