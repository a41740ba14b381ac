"""The fast path for ordinary JPEGs, which decodes no more of them than a crop needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from aioloader.codecs.orientation import UPRIGHT, Orientation, read_orientation
from aioloader.codecs.resize import Box, resize
from aioloader.sample import Array

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _EXTENDED, _PROGRESSIVE, _SCAN, _APP1 = 0xC0, 0xC1, 0xC2, 0xDA, 0xE1
_COLOUR_SPACES = {"RGB": "RGB", "RGBA": "RGBA", "L": "GRAY"}
_TALLEST_BLOCK = 32

# libjpeg can shrink by these factors as it decodes. Its filter is nearly a box, so enough
# shrinking must be left to the resampler to keep the result within 1.5 grey levels.
_DCT_FACTORS = (8, 4, 2)
_LEAST_SHRINK_LEFT = 1.75


class Window(NamedTuple):
    """Cut `source` from the upright image and resample `box`, a part of it, to a new size."""

    source: Box
    box: Box
    height: int
    width: int
    interpolation: str


@dataclass(frozen=True, slots=True)
class Jpeg:
    """An 8-bit grey or colour JPEG whose header has been read. Sizes are as stored."""

    data: bytes
    height: int
    width: int
    channels: int
    orientation: Orientation
    height_offset: int
    single_scan: bool

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.orientation.size(self.height, self.width)

    def decode(self, mode: str | None) -> Array | None:
        """All of the upright image, or None if Pillow should judge the file."""
        pixels = self._decode_rows(mode, self.height, factor=1)
        return None if pixels is None else self.orientation.upright(pixels)

    def decode_window(self, mode: str | None, window: Window) -> Array | None:
        """As `decode`, for a window. Only the small result is turned upright."""
        source = self.orientation.stored_box(window.source, *self.upright_size)
        box = self.orientation.stored_box(window.box, *self.upright_size)
        height, width = self.orientation.size(window.height, window.width)
        shrink = min(box.height / height, box.width / width)
        factor = next((f for f in _DCT_FACTORS if shrink >= f * _LEAST_SHRINK_LEFT), 1)
        if window.interpolation == "nearest" or min(self.height, self.width) < 64:
            factor = 1

        # The widest filter reads three output pixels past the box, but never past the source.
        reach_down = 3 * max(factor, box.height / height)
        reach_across = 3 * max(factor, box.width / width)
        top = max(source.top, box.top - reach_down)
        left = max(source.left, box.left - reach_across)
        bottom = min(source.top + source.height, box.top + box.height + reach_down)
        right = min(source.left + source.width, box.left + box.width + reach_across)

        pixels = self._decode_rows(mode, math.ceil(bottom), factor)
        if pixels is None:
            return None
        first_row, first_column = int(top // factor), int(left // factor)
        pixels = pixels[
            first_row : math.ceil(bottom / factor), first_column : math.ceil(right / factor)
        ]
        top, left = max(0, box.top / factor - first_row), max(0, box.left / factor - first_column)
        box = Box(
            top,
            left,
            min(box.height / factor, pixels.shape[0] - top),
            min(box.width / factor, pixels.shape[1] - left),
        )
        return self.orientation.upright(resize(pixels, height, width, window.interpolation, box))

    def _decode_rows(self, mode: str | None, rows: int, factor: int) -> Array | None:
        import simplejpeg

        data: bytes | bytearray = self.data
        # Without `strict`, simplejpeg accepts a truncated file. One scan that runs to the end
        # marker isn't truncated, and then lenience gives the pixels that Pillow would.
        whole = self.single_scan and self.data.endswith(_END)
        rows = max(64, rows + 2 * factor)  # chroma upsampling looks at the next rows
        if whole and rows + _TALLEST_BLOCK < self.height:
            # Told that the image ends sooner, libjpeg skips the rest of the scan undecoded.
            data = bytearray(data)
            data[self.height_offset : self.height_offset + 2] = rows.to_bytes(2, "big")
        else:
            rows = self.height
        try:
            # `fastdct` is left off: it moves pixels by a grey level on average.
            pixels: Array = simplejpeg.decode_jpeg(
                data,
                _COLOUR_SPACES[mode or ("L" if self.channels == 1 else "RGB")],
                min_height=math.ceil(rows / factor) if factor > 1 else 0,
                min_width=math.ceil(self.width / factor) if factor > 1 else 0,
                strict=not whole,
            )
        except ValueError:
            return None
        return pixels


def read_header(data: bytes) -> Jpeg | None:
    """None for anything but an ordinary JPEG. simplejpeg tells neither EXIF nor offsets."""
    if not data.startswith(_START):
        return None
    offset, frame, sequential, orientation = len(_START), 0, False, None
    while offset + 10 <= len(data) and data[offset] == 0xFF:
        marker, body = data[offset + 1], offset + 4
        end = offset + 2 + int.from_bytes(data[offset + 2 : body], "big")
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if frame:
                return None
            frame, sequential = body, marker != _PROGRESSIVE
        elif marker == _APP1 and orientation is None and data.startswith(b"Exif\0\0", body):
            orientation = _exif_orientation(data[body:end])
        elif marker == _SCAN:
            height = int.from_bytes(data[frame + 1 : frame + 3], "big")
            width = int.from_bytes(data[frame + 3 : frame + 5], "big")
            precision, channels = data[frame], data[frame + 5]
            if not (frame and height and width and precision == 8 and channels in (1, 3)):
                return None
            single_scan = sequential and data[body] == channels
            return Jpeg(
                data, height, width, channels, orientation or UPRIGHT, frame + 1, single_scan
            )
        elif marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD9:  # these have no length
            return None
        offset = end
    return None


def _exif_orientation(segment: bytes) -> Orientation:
    from PIL import Image

    def read() -> Image.Exif:
        exif = Image.Exif()
        exif.load(segment)
        return exif

    return read_orientation(read)
