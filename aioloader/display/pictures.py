"""Arrays of any layout and range as pictures, and pictures as one sheet."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from aioloader.display import markup
from aioloader.display.arrays import to_numpy
from aioloader.sample import Array
from aioloader.transforms.elementwise import IMAGENET_MEAN, IMAGENET_STD

CHANNELS = (1, 3, 4)

_OVERSHOOT = 0.05  # resampling and noise stray a little out of range
_MOST_STRAYS = 0.01
_SMALLEST_BYTE_PEAK = 32  # below it, values are more likely classes or features than grey levels
_GAP, _LINE = 6, 14

Painter = Callable[[Image.Image], Image.Image]


class Scale(NamedTuple):
    """`values * std + mean` lies in [0, 1]."""

    mean: Any
    std: Any
    remark: str = ""


def channels_last(value: Any) -> Array:
    if isinstance(value, Image.Image) and value.mode not in ("L", "I", "I;16", "F"):
        value = value.convert("RGBA" if value.has_transparency_data else "RGB")
    array = to_numpy(value)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"can't draw an image of {array.dtype} with shape {array.shape}")
    if array.ndim == 2:
        return array[..., None]
    first, last = array.shape[0] in CHANNELS, array.shape[2] in CHANNELS
    return array.transpose(1, 2, 0) if first and (not last or array.dtype.kind == "f") else array


def scale_for(images: Sequence[Array], mean: Any, std: Any) -> Scale:
    """One for all the images, so that they can be compared."""
    if all(image.dtype == np.uint8 for image in images):
        return Scale(0, 1 / 255)
    images = [image for image in images if image.dtype != np.uint8]
    if mean is not None:
        for image in images:
            if not {np.size(mean), np.size(std)} <= {1, image.shape[2]}:
                raise ValueError(
                    f"the images have {image.shape[2]} channels, but mean has {np.size(mean)} "
                    f"values and std {np.size(std)}"
                )
        return Scale(to_numpy(mean).ravel(), to_numpy(std).ravel())
    ranges = [
        (float(finite.min()), float(finite.max()))
        for image in images
        if (finite := image[np.isfinite(image)]).size
    ] or [(0.0, 1.0)]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    if high <= 1 + _OVERSHOOT and low >= -_OVERSHOOT:
        return Scale(0, 1)
    if high <= 1 + _OVERSHOOT and low >= -1 - _OVERSHOOT:
        return Scale(0.5, 0.5, "values taken to span -1 to 1")
    if low >= 0 and _SMALLEST_BYTE_PEAK <= high <= 255:
        return Scale(0, 1 / 255)
    if low < 0 and _fit_imagenet(images):
        return Scale(IMAGENET_MEAN, IMAGENET_STD, "ImageNet's normalisation undone")
    span = (high - low) or 1.0
    return Scale(-low / span, 1 / span, f"values stretched from {low:.3g} to {high:.3g}")


def _fit_imagenet(images: Sequence[Array]) -> bool:
    if any(image.shape[2] != 3 for image in images):
        return False
    strays = sum(
        np.count_nonzero(abs(image * np.array(IMAGENET_STD) + IMAGENET_MEAN - 0.5) > 0.51)
        for image in images
    )
    return bool(strays <= _MOST_STRAYS * sum(image.size for image in images))


class Picture:
    """At most `size` pixels on its longer side. A smaller one is enlarged only when drawn."""

    def __init__(
        self, image: Array, scale: Scale, size: int, painter: Painter | None = None
    ) -> None:
        if image.dtype != np.uint8:
            unit = np.nan_to_num(image * np.asarray(scale.std) + scale.mean).clip(0, 1)
            image = np.rint(unit * 255).astype(np.uint8)
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        picture.thumbnail((size, size), Image.Resampling.BILINEAR)
        zoom = size // max(picture.size)
        self.width, self.height = picture.width * zoom, picture.height * zoom
        if painter is not None:  # after enlarging, so that lines stay thin
            enlarged = picture.resize((self.width, self.height), Image.Resampling.NEAREST)
            picture, zoom = painter(enlarged), 1
        self._png, self._enlarged = _encoded(picture, "PNG"), zoom > 1

    def html(self) -> str:
        return (
            f'<img src="{markup.data_url("image/png", self._png)}" alt="" width="{self.width}" '
            f'height="{self.height}" style="display:block;margin:0'
            f'{";image-rendering:pixelated" * self._enlarged}">'
        )

    def paste(self, sheet: Image.Image, corner: tuple[int, int]) -> None:
        picture = Image.open(io.BytesIO(self._png)).convert("RGBA")
        picture = picture.resize((self.width, self.height), Image.Resampling.NEAREST)
        sheet.paste(picture, corner, picture)


def sheet(
    cells: Sequence[Sequence[Picture]], captions: Sequence[str], columns: int | None, kind: str
) -> bytes:
    columns = min(len(cells), columns or max(4, math.ceil(math.sqrt(len(cells)))))
    width = max(sum(picture.width + _GAP for picture in cell) for cell in cells)
    tallest = max(picture.height for cell in cells for picture in cell)
    height = tallest + _GAP + _LINE * any(captions)
    rows = math.ceil(len(cells) / columns)
    whole = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    pen, font = ImageDraw.Draw(whole), ImageFont.load_default(11)
    for number, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        line = " ".join(caption.split())
        while len(line) > 3 and font.getlength(line) > width - _GAP:
            line = line[:-4] + "..."
        pen.text((left, top + tallest + 1), line, "black", font)
        for picture in cell:
            picture.paste(whole, (left, top))
            left += picture.width + _GAP
    return _encoded(whole, kind)


def _encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=92)
    return file.getvalue()
