"""Crops, resizes and flips. Arguments and results follow torchvision's."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from aioloader import arguments
from aioloader.codecs.resize import INTERPOLATIONS, own_copy
from aioloader.sample import Array, is_array_like, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.fields import IMAGE, find_field
from aioloader.transforms.moves import Crop, Mirror, Move, Pad, Scale, apply_moves, for_mask

_CROP_ATTEMPTS = 10


class Geometric(Transform):
    _kind = IMAGE
    _mask: Hashable | None = None

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """Act on `field`, and move the field `mask` with it, without blending its values."""
        return self._replace(_field=field, _mask=mask)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        raise NotImplementedError

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        image = as_image(value_at(sample, path), self)
        moves = self._draw(image.shape[0], image.shape[1], rng)
        if self._mask is not None:
            mask_path = find_field(sample, IMAGE, self._mask, self)
            mask = as_image(value_at(sample, mask_path), self)
            if mask.shape[:2] != image.shape[:2]:
                raise ValueError(f"the mask has shape {mask.shape}, and its image {image.shape}")
            sample = replace_at(sample, mask_path, _moved(mask, [for_mask(m) for m in moves]))
        return replace_at(sample, path, _moved(image, moves))


def as_image(value: Any, transform: Transform) -> Array:
    name = type(transform).__name__
    if not is_array_like(value):
        raise TypeError(f"{name} needs an image, not {type(value).__name__}")
    image = np.asarray(value)
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(f"{name} needs an image of shape (H, W, C) or (H, W), not {image.shape}")
    if image.ndim == 3 and image.shape[0] in (1, 3, 4) and image.shape[2] > 4:
        raise ValueError(
            f"{name} needs an image of shape (H, W, C), and {image.shape} looks like (C, H, W). "
            "ToTensor goes once, after the crops, resizes and flips"
        )
    return image


def _moved(image: Array, moves: Sequence[Move]) -> Array:
    moved = own_copy(apply_moves(np.atleast_3d(image), moves))
    return moved if image.ndim == 3 else moved[..., 0]


def _lengths(name: str, value: Any, counts: tuple[int, ...], minimum: int) -> tuple[int, ...]:
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(values) not in counts:
        allowed = " or ".join(map(str, counts))
        raise ValueError(f"{name} must hold {allowed} integers, not {value!r}")
    return tuple(arguments.integer(name, length, minimum) for length in values)


def _size(size: Any) -> tuple[int, int]:
    lengths = _lengths("size", size, (1, 2), minimum=1)
    return lengths[0], lengths[-1]


def _bounds(name: str, value: Any) -> tuple[float, float]:
    if not isinstance(value, Sequence) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (low, high), not {value!r}")
    low, high = arguments.positive(name, value[0]), arguments.positive(name, value[1])
    if low > high:
        raise ValueError(f"{name} must be (low, high), not {value!r}")
    return low, high


def _interpolation(interpolation: Any, antialias: bool) -> str:
    if antialias is not True:
        raise ValueError(f"resizing is always antialiased, so antialias can't be {antialias!r}")
    name = getattr(interpolation, "name", interpolation)  # torchvision's and Pillow's enums
    return arguments.choice("interpolation", str(name).lower(), INTERPOLATIONS)


class Resize(Geometric):
    """Scale to `(height, width)`, or the shorter side to `size`. `max_size` caps the longer."""

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        lengths = _lengths("size", size, (1, 2), minimum=1)
        self.size = lengths[0] if len(lengths) == 1 else _size(lengths)
        self.interpolation = _interpolation(interpolation, antialias)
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
        self.size = _size(size)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        down, across = max(0, self.size[0] - height), max(0, self.size[1] - width)
        top = round((height + down - self.size[0]) / 2)
        left = round((width + across - self.size[1]) / 2)
        pad = Pad(across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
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
        fill: float | tuple[float, ...] = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size = _size(size)
        widths = _lengths("padding", 0 if padding is None else padding, (1, 2, 4), minimum=0)
        self.padding = widths * (4 // len(widths))
        self.pad_if_needed = arguments.flag("pad_if_needed", pad_if_needed)
        levels = fill if isinstance(fill, Sequence) else [fill]
        self.fill = tuple(arguments.number("fill", level) for level in levels)
        modes = ("constant", "edge", "reflect", "symmetric")
        self.padding_mode = arguments.choice("padding_mode", padding_mode, modes)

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
        pad = Pad(*widths, self.fill, self.padding_mode)
        height, width = pad.size_after(height, width)
        y, x = rng.random(2).tolist()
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
        antialias: bool = True,
    ) -> None:
        self.size = _size(size)
        self.scale = _bounds("scale", scale)
        self.ratio = _bounds("ratio", ratio)
        self.interpolation = _interpolation(interpolation, antialias)

    def _draw(self, height: int, width: int, rng: Any) -> list[Move]:
        return [self._draw_crop(height, width, rng), Scale(*self.size, self.interpolation)]

    def _draw_crop(self, height: int, width: int, rng: Any) -> Crop:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for _ in range(_CROP_ATTEMPTS):
            share, shape, y, x = rng.random(4).tolist()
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
