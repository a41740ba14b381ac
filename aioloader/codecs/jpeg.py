"""The fast path for ordinary JPEGs, which decodes no more of them than a crop needs."""

import math
from typing import NamedTuple

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.jpeg_damage import END, START, left_over
from aioloader.codecs.orientation import UPRIGHT, Orientation, numbered, read_orientation
from aioloader.codecs.resize import INTERPOLATIONS, Box, resize
from aioloader.sample import Array

_BASELINE, _EXTENDED, _PROGRESSIVE, _SCAN, _APP1 = 0xC0, 0xC1, 0xC2, 0xDA, 0xE1
_RESTART_INTERVAL, _FIRST_RESTART = 0xDD, 0xD0
_UNWRITTEN = bytes.fromhex("f10e9c37d2486ba51ec083790af45db6")  # no decoded row ends in such noise
_COLOUR_SPACES = {"RGB": "RGB", "RGBA": "RGBA", "L": "GRAY"}
_TALLEST_BLOCK = 32
_SMALLEST_SHORTENED = 64  # simplejpeg picks a scale by size, which for less could be another

# libjpeg can shrink by these factors as it decodes. Its filter is nearly a box, so enough
# shrinking must be left to the resampler to keep the result within 1.5 grey levels.
_DCT_FACTORS = (8, 4, 2)
_LEAST_SHRINK_LEFT = 2


class Window(NamedTuple):
    """Cut `source` from the upright image and resample `box`, a part of it, to a new size."""

    source: Box
    box: Box
    height: int
    width: int
    interpolation: str


class Cut(NamedTuple):
    """A window in stored pixels: decode at `1 / factor`, slice, and resample `box` of the slice."""

    factor: int
    edges: tuple[int, int, int, int]
    """Top, bottom, left and right."""
    box: tuple[float, float, float, float]
    height: int
    width: int
    interpolation: str


def _span(
    source_start: float, source_size: float, start: float, size: float, pixels: int, factor: int
) -> tuple[int, int, float, float]:
    """Along one axis: the decoded pixels to keep, and the box's start and size among them."""
    if factor == 1 and start == source_start and size == source_size:  # a crop and then a resize
        return int(start), int(start + size), 0, size
    # The widest filter reads three output pixels past the box, but never past the source.
    reach = 3 * max(factor, size / pixels)
    first = int(max(source_start, start - reach) // factor)
    end = math.ceil(min(source_start + source_size, start + size + reach) / factor)
    offset = max(0, start / factor - first)
    return first, end, offset, min(size / factor, end - first - offset)


class Jpeg(NamedTuple):
    """An 8-bit grey or colour JPEG whose header has been read. Sizes are as stored."""

    data: bytes
    height: int
    width: int
    channels: int
    orientation: Orientation
    height_offset: int
    single_scan: bool
    scan_offset: int
    restart_interval: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.orientation.size(self.height, self.width)

    def decode(self, mode: str | None) -> Array | None:
        """All of the upright image, or None if libjpeg has a complaint about the file."""
        pixels = self._decode_rows(mode, self.height, factor=1)
        return None if pixels is None else self.orientation.upright(pixels)

    def can_resample(self, window: Window) -> bool:
        """Along a reversed axis, `nearest` would take the other pixel wherever two are as near."""
        is_reversed = self.orientation.flip_rows or self.orientation.flip_columns
        return window.interpolation != "nearest" or not is_reversed

    def locate(self, window: Window, most: int = _DCT_FACTORS[0]) -> Cut:
        """The least that a window needs decoded, shrunk by no more than the factor `most`."""
        source, box, height, width, interpolation = window
        if self.orientation != UPRIGHT:
            source = self.orientation.stored_box(source, *self.upright_size)
            box = self.orientation.stored_box(box, *self.upright_size)
            height, width = self.orientation.size(height, width)
        shrink = min(box.height / height, box.width / width)
        factor = 1
        may_shrink = shrink >= 2 * _LEAST_SHRINK_LEFT and interpolation != "nearest"
        if may_shrink and min(self.height, self.width) >= _SMALLEST_SHORTENED:
            factor = min(most, next(f for f in _DCT_FACTORS if shrink >= f * _LEAST_SHRINK_LEFT))
        top, bottom, y, down = _span(source.top, source.height, box.top, box.height, height, factor)
        left, right, x, across = _span(
            source.left, source.width, box.left, box.width, width, factor
        )
        edges = top, bottom, left, right
        return Cut(factor, edges, (y, x, down, across), height, width, interpolation)

    def decode_cut(self, mode: str | None, cut: Cut) -> Array | None:
        """As `decode`, for a window. Only the small result is turned upright."""
        factor, (top, bottom, left, right), box, height, width, interpolation = cut
        pixels = self._decode_rows(mode, bottom * factor, factor)
        if pixels is None:
            return None
        pixels = resize(pixels[top:bottom, left:right], height, width, interpolation, Box(*box))
        return self.orientation.upright(pixels)

    def job(self, cut: Cut, target: Array | int, affine: native.ChannelAffine | None) -> native.Job:
        """As `decode_cut`, for the extension. `target` has the stored orientation."""
        factor, edges, box, _, _, interpolation = cut
        to_the_end = not self._can_stop_after(edges[1] * factor + 2 * factor)
        crop = self.height, self.width, factor, *edges, to_the_end
        return native.Job(self.data, crop, box, INTERPOLATIONS.index(interpolation), target, affine)

    def _can_stop_after(self, rows: int) -> bool:
        """A truncated file fails wherever the crop falls, so only one with its end is cut short."""
        worth_it = max(_SMALLEST_SHORTENED, rows) + _TALLEST_BLOCK < self.height
        return worth_it and self.single_scan and self.data.endswith(END)

    def _decode_rows(self, mode: str | None, rows: int, factor: int) -> Array | None:
        import simplejpeg

        mode = mode or ("L" if self.channels == 1 else "RGB")
        # Chroma upsampling looks at the next rows.
        rows = max(_SMALLEST_SHORTENED, rows + 2 * factor)
        shortened = self._can_stop_after(rows) and self.width >= len(_UNWRITTEN)
        height, width = -(-(rows if shortened else self.height) // factor), -(-self.width // factor)
        buffer = np.empty(height * width * len(mode), np.uint8)
        last = buffer.data[-len(_UNWRITTEN) :]
        if shortened:
            last[:] = _UNWRITTEN
        try:
            # `fastdct` is left off: it moves pixels by a grey level on average. Without `strict`,
            # a fatal error that follows a warning would pass, with the buffer unwritten.
            pixels: Array = simplejpeg.decode_jpeg(
                self._first_rows(rows) if shortened else self.data,
                _COLOUR_SPACES[mode],
                min_height=height if factor > 1 else 0,
                min_width=width if factor > 1 else 0,
                buffer=buffer,
                strict=True,
            )
        except ValueError as error:
            # After the last row that it was told of, libjpeg warns of the rest of the scan.
            if not (shortened and left_over(str(error)) and last != _UNWRITTEN):
                return None
            return buffer.reshape(height, width, len(mode))
        return pixels

    def _first_rows(self, rows: int) -> bytearray:
        """The file, but for a header that says it ends sooner. libjpeg then skips the rest."""
        end = self._restart_after(rows) if self.restart_interval else -1
        data = bytearray(self.data if end < 0 else memoryview(self.data)[: end + len(END)])
        data[self.height_offset : self.height_offset + 2] = rows.to_bytes(2, "big")
        data[-len(END) :] = END
        return data

    def _restart_after(self, rows: int) -> int:
        """Where the first restart marker after these rows is, or -1.

        Bytes left over before a restart marker mean damage, so the rest must not hold one.
        """
        data, sampling = self.data, self.height_offset + 6
        factors = data[sampling : sampling + 9 : 3] if self.channels > 1 else b"\x11"
        across = 8 * max(1, *(factor >> 4 for factor in factors))
        down = 8 * max(1, *(factor & 15 for factor in factors))
        blocks = math.ceil(rows / down) * math.ceil(self.width / across)
        rounds, number = divmod((blocks - 1) // self.restart_interval, 8)  # they count to eight
        marker, offset = bytes([0xFF, _FIRST_RESTART + number]), self.scan_offset
        for _ in range(rounds + 1):
            if (offset := data.find(marker, offset + 1)) < 0:
                break
        return offset


def read_header(data: bytes, exif: bool = True) -> Jpeg | None:
    """None for anything but an ordinary JPEG. simplejpeg tells neither EXIF nor offsets."""
    if native.extension is not None:
        if (found := native.extension.jpeg_header(data)) is None:
            return None
        height, width, channels, turn, *offsets = found
        if turn >= 0 or not exif:  # Pillow reads EXIF that is stored in an odd way
            return Jpeg(data, height, width, channels, numbered(turn if exif else 1), *offsets)
    if not data.startswith(START):
        return None
    offset, frame, sequential, restarts = len(START), 0, False, 0
    orientation = None if exif else UPRIGHT
    while offset + 10 <= len(data) and data[offset] == 0xFF:
        marker, body = data[offset + 1], offset + 4
        end = offset + 2 + int.from_bytes(data[offset + 2 : body], "big")
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if frame:
                return None
            frame, sequential = body, marker != _PROGRESSIVE
        elif marker == _APP1 and orientation is None and data.startswith(b"Exif\0\0", body):
            orientation = _exif_orientation(data[body:end])
        elif marker == _RESTART_INTERVAL:
            restarts = int.from_bytes(data[body : body + 2], "big")
        elif marker == _SCAN:
            height = int.from_bytes(data[frame + 1 : frame + 3], "big")
            width = int.from_bytes(data[frame + 3 : frame + 5], "big")
            precision, channels = data[frame], data[frame + 5]
            if not (frame and height and width and precision == 8 and channels in (1, 3)):
                return None
            single_scan = sequential and data[body] == channels
            orientation = orientation or UPRIGHT
            return Jpeg(
                data, height, width, channels, orientation, frame + 1, single_scan, body, restarts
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
