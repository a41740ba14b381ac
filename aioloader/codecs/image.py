"""Image files to upright HWC arrays. The format is told from the content."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from aioloader.codecs import jpeg
from aioloader.codecs.orientation import UPRIGHT, Orientation, read_orientation
from aioloader.codecs.resize import own_copy
from aioloader.errors import FormatError
from aioloader.sample import Array, EncodedImage

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 178_956_970
"""Where Pillow stops by default. Its own limit is a global that other code may have lifted."""

# Pillow opens more, but some of its plugins run outside programs on the bytes.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2"),
)
# Its image, a converted one, and the array, which it builds from pieces.
_PILLOW_BYTES_PER_PIXEL = 14


class TooManyPixels(FormatError):
    pass


def open_jpeg(encoded: EncodedImage) -> jpeg.Jpeg | None:
    header = jpeg.read_header(encoded.data)
    if header is not None:
        _check_size(header.height, header.width)
    return header


def decode_image(encoded: EncodedImage) -> Array:
    """The first frame, as a writable, contiguous array."""
    header = open_jpeg(encoded)
    pixels = header.decode(encoded.mode) if header else None
    if pixels is None:
        pixels = _decode_with_pillow(encoded, header.orientation if header else None)
    return pixels if pixels.flags.c_contiguous and pixels.flags.writeable else own_copy(pixels)


def image_nbytes(encoded: EncodedImage) -> int:
    """The most that decoding holds at once, with the copy that turning or resizing makes."""
    data = encoded.data
    if header := open_jpeg(encoded):
        # libjpeg keeps every coefficient of a file with several scans, at two bytes each.
        coefficients = 0 if header.single_scan else 2 * header.channels
        return header.height * header.width * (2 * len(encoded.mode or "RGB") + coefficients)
    if data.startswith(b"\x89PNG"):  # Pillow takes 90 us to open one
        width, height = struct.unpack_from(">II", data, 16)
        _check_size(height, width)
    else:
        height, width = upright_size(encoded)
    return height * width * _PILLOW_BYTES_PER_PIXEL


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise TooManyPixels(
            f"the image is {width} x {height}, over the limit of {MAX_PIXELS:,} pixels"
        )


def upright_size(encoded: EncodedImage) -> tuple[int, int]:
    """Height and width, from the header alone."""
    if header := open_jpeg(encoded):
        return header.upright_size
    with _opened(encoded) as image:
        # Pillow decodes all of a PNG to look for EXIF behind the pixels, and turns a TIFF itself.
        turned = "exif" in image.info and image.format != "TIFF"
        orientation = read_orientation(image.getexif) if turned else UPRIGHT
        return orientation.size(image.height, image.width)


def _decode_with_pillow(encoded: EncodedImage, orientation: Orientation | None) -> Array:
    with _opened(encoded) as image:
        _fit_colour_key_to_pixels(image, encoded.data)
        image.load()  # TIFF turns itself upright here, and drops the tag
        orientation = orientation or read_orientation(image.getexif)
        pixels = _convert(image, encoded.mode)
    return orientation.upright(pixels if pixels.ndim == 3 else pixels[..., None])


@contextlib.contextmanager
def _opened(encoded: EncodedImage) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(encoded.data), formats=_FORMATS) as image:
            _check_size(image.height, image.width)
            yield image
    except Image.DecompressionBombError as error:
        raise TooManyPixels(f"the image has too many pixels: {error}") from error
    except UnidentifiedImageError as error:
        raise FormatError(_why_not_an_image(encoded.data)) from error
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # plugins raise SyntaxError, struct.error, EOFError and more
        raise FormatError(f"the image can't be decoded: {error}") from error


def _why_not_an_image(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, not an image: run `git lfs pull`"
    return f"the file is truncated, or not an image in a known format: it starts with {data[:16]!r}"


def _fit_colour_key_to_pixels(image: "Image", data: bytes) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its transparent colour as stored."""
    if image.format != "PNG" or "transparency" not in image.info:
        return
    depth, key = data[24], image.info["transparency"]
    if image.mode == "L" and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(value >> 8 for value in key)


def _convert(image: "Image", mode: str | None) -> Array:
    from PIL import Image

    if mode is None:
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if mode != "RGBA":  # converting would show whatever colour hides behind the alpha
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _to_eight_bits(image: "Image") -> "Image":
    """Scale deep grey, which Pillow would clip at 255."""
    from PIL import Image

    stored = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (stored.min() >= 0 and stored.max() <= white):
        raise FormatError(
            f"the image holds values from {stored.min()} to {stored.max()}, outside 0 to {white}. "
            "Pass image_mode=None to get them as stored"
        )
    grey = (stored * np.float32(255 / white)).round().astype(np.uint8)
    if "transparency" in image.info:
        alpha = np.where(stored == image.info["transparency"], np.uint8(0), np.uint8(255))
        grey = np.stack([grey, alpha], axis=2)
    return Image.fromarray(grey)
