"""Image files to upright HWC arrays. The format is told from the content."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from aioloader import arguments
from aioloader.codecs import jpeg, jpeg_damage, pillow, png_chunks
from aioloader.codecs.limits import check_image_size
from aioloader.codecs.orientation import UPRIGHT, Orientation, read_orientation
from aioloader.codecs.resize import own_copy
from aioloader.codecs.stored_values import stored_values, with_tiffs_sign
from aioloader.errors import FormatError
from aioloader.sample import IMAGE_MODES, Array, Encoded

if TYPE_CHECKING:
    from PIL.Image import Image

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2"),
)
# Its image, a converted one, and the array, which it builds from pieces.
_PILLOW_BYTES_PER_PIXEL = 14


@dataclass(frozen=True, slots=True, repr=False)
class EncodedImage(Encoded):
    """An image file's bytes. `mode` is "RGB", "L", "RGBA", or None for the values as stored."""

    mode: str | None = "RGB"

    def __post_init__(self) -> None:
        Encoded.__post_init__(self)
        arguments.choice("mode", self.mode, IMAGE_MODES)

    def decode(self) -> Array:
        return self._whole()

    def decode_nbytes(self) -> int:
        return image_nbytes(self)

    def _header(self) -> jpeg.Jpeg | None:
        """Set for a JPEG that the fused path can take."""
        header = jpeg.read_header(self.data)
        if header is not None:
            check_image_size(header.height, header.width)
        return header

    def _whole(self) -> Array:
        return decode_image(self)


def decode_image(encoded: EncodedImage) -> Array:
    """The first frame, as a writable, contiguous array."""
    header = encoded._header()
    pixels = header.decode(encoded.mode) if header else None
    if pixels is None and encoded.data.startswith(jpeg_damage.START):
        encoded = EncodedImage(jpeg_damage.checked(encoded.data), encoded.mode)
        header = encoded._header()
        pixels = header.decode(encoded.mode) if header else None
    if pixels is None:
        pixels = _decode_with_pillow(encoded, header.orientation if header else None)
    return pixels if pixels.flags.c_contiguous and pixels.flags.writeable else own_copy(pixels)


def decode_in_mode(data: bytes, mode: str) -> Array:
    """The upright image after Pillow's own `convert`, to any of its modes."""
    data = jpeg_damage.checked(data) if data.startswith(jpeg_damage.START) else _for_pillow(data)
    with pillow.opened(data) as image:
        pillow.load(image, data)
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        orientation = read_orientation(image.getexif)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return own_copy(orientation.upright(pixels if pixels.ndim == 3 else pixels[..., None]))


def image_nbytes(encoded: EncodedImage) -> int:
    """The most that decoding holds at once, with the copy that turning or resizing makes."""
    data = encoded.data
    if header := jpeg.read_header(data, exif=False):
        check_image_size(header.height, header.width)
        # libjpeg keeps every coefficient of a file with several scans, at two bytes each.
        coefficients = 0 if header.single_scan else 2 * header.channels
        return header.height * header.width * (2 * len(encoded.mode or "RGB") + coefficients)
    if data.startswith(png_chunks.START):  # Pillow takes 90 us to open one
        width, height = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
        check_image_size(height, width)
    else:
        height, width = upright_size(encoded)
    return height * width * _PILLOW_BYTES_PER_PIXEL


def upright_size(encoded: EncodedImage) -> tuple[int, int]:
    """Height and width, from the header alone."""
    if header := encoded._header():
        return header.upright_size
    with pillow.opened(_for_pillow(encoded.data)) as image:
        # Pillow decodes all of a PNG to look for EXIF behind the pixels, and turns a TIFF itself.
        turned = "exif" in image.info and image.format != "TIFF"
        orientation = read_orientation(image.getexif) if turned else UPRIGHT
        return orientation.size(image.height, image.width)


def _for_pillow(data: bytes) -> bytes:
    return png_chunks.checked(data) if data.startswith(png_chunks.START) else data


def _decode_with_pillow(encoded: EncodedImage, orientation: Orientation | None) -> Array:
    data = _for_pillow(encoded.data)
    with pillow.opened(data) as image:
        if encoded.mode is None:
            pixels = stored_values(image, data)
        else:
            _fit_colour_key_to_pixels(image, data)
            pillow.load(image, data)
            pixels = _convert(image, encoded.mode)
        orientation = orientation or read_orientation(image.getexif)
    return orientation.upright(pixels if pixels.ndim == 3 else pixels[..., None])


def _fit_colour_key_to_pixels(image: "Image", data: bytes) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its transparent colour as stored."""
    if image.format != "PNG" or "transparency" not in image.info:
        return
    depth, key = data[24], image.info["transparency"]
    if image.mode == "L" and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(value >> 8 for value in key)


def _convert(image: "Image", mode: str) -> Array:
    from PIL import Image

    signed = image.format == "TIFF" and _tiff_tag(image, pillow.SAMPLE_FORMAT) == 2
    if signed or image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if mode != "RGBA":  # converting would show whatever colour hides behind the alpha
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _tiff_tag(image: Any, tag: int) -> int:
    return pillow.tiff_tag(image.tag_v2, tag)


def _to_eight_bits(image: "Image") -> "Image":
    """Scale deep grey, which Pillow would clip at 255."""
    from PIL import Image

    stored = with_tiffs_sign(image, np.asarray(image))
    tiff = image.format == "TIFF"
    bits = min(16, _tiff_tag(image, pillow.BITS)) if tiff else 16
    white = 1 if image.mode == "F" else 2**bits - 1
    if not (stored.min() >= 0 and stored.max() <= white):
        raise FormatError(
            f"the image holds values from {stored.min()} to {stored.max()}, outside 0 to {white}. "
            "Pass image_mode=None to get them as stored"
        )
    grey = (stored * np.float32(255 / white)).round().astype(np.uint8)
    if tiff and _tiff_tag(image, pillow.PHOTOMETRIC) == 0:  # zero is white
        grey = ~grey
    if "transparency" in image.info:
        alpha = np.where(stored == image.info["transparency"], np.uint8(0), np.uint8(255))
        grey = np.stack([grey, alpha], axis=2)
    return Image.fromarray(grey)
