"""Opening and loading an image with Pillow, strictly, whatever its globals say."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from aioloader.codecs import jpeg_damage
from aioloader.codecs.limits import TooManyPixels, check_image_size
from aioloader.errors import FormatError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

Opened: TypeAlias = "ImageFile"

BITS, COMPRESSION, PHOTOMETRIC, CHANNELS, PLANAR, SAMPLE_FORMAT = 258, 259, 262, 277, 284, 339
"""TIFF's tags."""

# Pillow opens more, but some of its plugins run outside programs on the bytes.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_FORMATS = {
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "OpenEXR": rb"v/1\x01",
    "PAM": rb"P7\n",
    "PSD": rb"8BPS",
    "PDF": rb"%PDF",
    "colour PFM": rb"PF\s",
}
# libtiff gives numbers in the machine's byte order, and Pillow would swap these again.
_NATIVE_RAW_MODES = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Opened]:
    """The image with its header read. Any failure within the block is a `FormatError`."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_image_size(image.height, image.width)
            yield image
    except Image.DecompressionBombError as error:
        raise TooManyPixels(f"the image has too many pixels: {error}") from error
    except UnidentifiedImageError as error:
        raise FormatError(_why_not_opened(data)) from error
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # plugins raise SyntaxError, struct.error, EOFError and more
        raise FormatError(f"the image can't be decoded: {error}") from error


def load(image: Opened, data: bytes) -> None:
    """Decode the pixels. A TIFF turns itself upright here, and drops the tag."""
    from PIL import ImageFile

    if image.format == "TIFF":
        _prepare_tiff(image)
    if not ImageFile.LOAD_TRUNCATED_IMAGES:
        image.load()
        return
    # Other code has told Pillow to leave what is missing black.
    if image.format == "JPEG2000" and b"\xff\xd9" not in data:
        raise FormatError("the image is truncated")
    plugins_read = getattr(image, "load_read", None)

    def read(size: int) -> bytes:
        with contextlib.suppress(IndexError, struct.error):
            if piece := (plugins_read or image.fp.read)(size):  # type: ignore[union-attr]
                return piece
        raise FormatError("the image is truncated")

    vars(image)["load_read"] = read
    try:
        image.load()
    finally:
        del vars(image)["load_read"]  # the cycle would keep the pixels until a collection


def raw_mode(image: Opened) -> str:
    """Pillow's name for how the file lays out a pixel. It is known only before loading."""
    arguments = image.tile[0].args if image.tile else None
    mode = arguments[0] if isinstance(arguments, tuple) else arguments
    return mode if isinstance(mode, str) else ""


def set_raw_mode(image: Opened, mode: str) -> None:
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]


def tiff_tag(tags: Any, tag: int, default: int = 1) -> int:
    """A tag's value, or that for the first channel."""
    value = tags.get(tag, default)
    return int(value[0] if isinstance(value, tuple) else value)


def unsupported_tiff(tags: Any) -> str:
    kind = {2: "signed integers", 3: "floats"}.get(tiff_tag(tags, SAMPLE_FORMAT), "integers")
    return (
        f"this kind of TIFF is not supported: {tiff_tag(tags, CHANNELS)} channels of "
        f"{tiff_tag(tags, BITS)}-bit {kind}{' in planes' * (tiff_tag(tags, PLANAR) == 2)}, "
        f"photometric {tiff_tag(tags, PHOTOMETRIC, 0)}, compression {tiff_tag(tags, COMPRESSION)}"
    )


def _prepare_tiff(image: Any) -> None:
    tags = image.tag_v2
    if tiff_tag(tags, COMPRESSION) != 1:
        if native := _NATIVE_RAW_MODES.get(raw_mode(image)):
            set_raw_mode(image, native)
    elif tiff_tag(tags, PLANAR) == 2 and tiff_tag(tags, BITS) > 8 and len(image.getbands()) > 1:
        raise FormatError(unsupported_tiff(tags))  # Pillow would take each byte for a value


def _why_not_opened(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, not an image: run `git lfs pull`"
    if data.startswith(jpeg_damage.START):
        jpeg_damage.checked(data)  # it names what is wrong or unsupported
    if data.startswith(_TIFF_STARTS) and (tags := _first_tiff_tags(data)):
        return unsupported_tiff(tags)
    for name, start in _OTHER_FORMATS.items():
        if re.match(start, data, re.DOTALL):
            return f"{name} files are not supported"
    return f"the file is truncated, or not an image in a known format: it starts with {data[:16]!r}"


def _first_tiff_tags(data: bytes) -> dict[int, Any] | None:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    try:
        tags, file = ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8]), io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        unsupported_tiff(tags)
    except Exception:
        return None
    has_pixels = 273 in tags or 324 in tags  # where its strips or tiles are
    return dict(tags) if has_pixels else None
