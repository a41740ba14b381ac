"""Drawing boxes, keypoints and masks on their image."""

import colorsys
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from aioloader.display import markup
from aioloader.display.arrays import is_tensor, to_numpy
from aioloader.display.captions import Classes, caption
from aioloader.display.contents import Contents
from aioloader.display.target_fields import split_view, targets_of
from aioloader.sample import Array
from aioloader.targets import BoxFormat, Mask

_GOLDEN_TURN = 0.618034  # so that neighbouring numbers get distant hues
_OPACITY = 0.45
_DOT = 2
_LONGEST_LABEL = 24


class Style(NamedTuple):
    classes: Classes
    box_format: BoxFormat


class Overlay:
    """One sample's image without its padding, and what is to be drawn on it."""

    def __init__(
        self, contents: Contents, name: Hashable, row: int, image: Array, style: Style
    ) -> None:
        def entry(field: Hashable) -> Any:
            values = None if field is None else contents.values_of(contents.fields.get(field))
            return None if values is None else values[row]

        # PadCollate's own, and not a field that happens to have the name.
        stem, view = split_view(name)
        is_padded = f"{stem}_lengths{view}" in contents.fields
        sizes = "1.image_sizes" if stem in (0, "0") else f"{stem}_sizes" if is_padded else None
        size = entry(sizes and sizes + view)
        is_size = is_tensor(size) and tuple(size.shape) == (2,) and min(size) > 0
        self.image = image[tuple(slice(int(n)) for n in to_numpy(size))] if is_size else image

        fields = contents.targets if contents.drawn[name] is contents.leading else ()
        if view:
            fields = [field for field in contents.targets if split_view(field)[1] == view]
        self._classes = style.classes
        self._targets = found = targets_of(
            {field: entry(field) for field in fields},
            {field: entry("{}_lengths{}".format(*split_view(field))) for field in fields},
            {image.shape[:2], self.image.shape[:2]},
            style.box_format,
        )
        self.painter = self._paint if found.boxes or found.keypoints or found.masks else None
        self.remarks = [
            f"{field!r} doesn't fit its image, and is not drawn" for field in found.unfit
        ]

    def _paint(self, picture: Image.Image) -> Image.Image:
        pixels = np.array(picture.convert("RGBA"))
        for mask in self._targets.masks:
            self._tint(pixels, mask)
        picture = Image.fromarray(pixels)
        pen, zoom = ImageDraw.Draw(picture), np.divide(picture.size, self.image.shape[1::-1])
        for boxes in self._targets.boxes:
            self._draw_boxes(pen, boxes * np.tile(zoom, 2), picture.size)
        for objects in self._targets.keypoints:
            for number, points in enumerate(objects):
                places = points[(points[:, 2:] > 0).all(axis=1), :2] * zoom
                for place in places[((places >= 0) & (places <= picture.size)).all(axis=1)]:
                    pen.circle(place.tolist(), _DOT, _colour(number), "white")
        return picture

    def _tint(self, pixels: Array, mask: Mask) -> None:
        """An object has a colour, and so has each class of a mask without objects."""
        rows, columns = (
            ((np.arange(drawn) + 0.5) * own / drawn).astype(np.intp)
            for drawn, own in zip(pixels.shape[:2], self.image.shape[:2], strict=True)
        )
        values = np.nan_to_num(mask.array[..., rows[:, None], columns])
        values = values.round() if values.dtype.kind == "f" else values
        if mask.ndim == 2:
            found = set(np.unique(values).tolist()) - {0, mask.fill}
            regions = ((int(value) - 1, values == value) for value in found)
        else:
            regions = ((n, (own != 0) & (own != mask.fill)) for n, own in enumerate(values))
        for number, region in regions:
            tint = np.array(_colour(number)) * _OPACITY
            pixels[region, :3] = pixels[region, :3] * (1 - _OPACITY) + tint

    def _draw_boxes(self, pen: ImageDraw.ImageDraw, boxes: Array, size: tuple[int, int]) -> None:
        labels, font = self._targets.labels, ImageFont.load_default(10)
        is_drawn = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        is_drawn &= (boxes[:, 2:] > 0).all(axis=1) & (boxes[:, :2] < size).all(axis=1)
        for number in np.flatnonzero(is_drawn).tolist():
            left, top, right, bottom = boxes[number].clip(0, np.tile(size, 2) - 1).tolist()
            pen.rectangle((left, top, right, bottom), outline=_colour(number), width=2)
            if len(labels) == len(boxes):
                words = " ".join(caption(labels[number], self._classes).split())
                words = markup.shortened(words, _LONGEST_LABEL)
                width, height = font.getlength(words) + 3, 11
                left, top = max(0, min(left, size[0] - width)), max(0, top - height)
                pen.rectangle((left, top, left + width, top + height), _colour(number))
                pen.text((left + 2, top - 1), words, "black", font)


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * n) for n in colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.7, 1))
