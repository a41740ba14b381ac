"""An image's values as its file stores them, which Pillow stretches, inverts or cuts to 8 bits."""

import re
import sys
from typing import Any

import numpy as np

from aioloader.codecs import pillow
from aioloader.codecs.pillow import Opened, tiff_tag
from aioloader.errors import FormatError
from aioloader.sample import Array

_DEEP_COLOUR = re.compile(r"(RGB|RGBA|CMYK);16([BLN])")
_FEW_BITS = re.compile(r"L;([24])I?R?")
_INVERTED = re.compile(r"[1L];[24]?IR?")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_CODESTREAM = b"\xff\x4f\xff\x51"


def stored_values(image: Opened, data: bytes) -> Array:
    """Load the image, as height x width with or without channels."""
    layout = pillow.raw_mode(image)
    if image.format == "PPM" and image.mode not in ("1", "F"):
        return _pnm_values(image, data)
    if image.format == "JPEG2000":
        return _jpeg2000_values(image, data)
    if image.format == "TIFF":
        _check_tiff(image, layout)
    elif image.format == "AVIF" and _is_deep_avif(data):
        raise _changed("an AVIF of more than 8 bits")
    elif image.format == "BMP" and layout in ("BGR;15", "BGR;16"):
        raise _changed("a BMP of 16 bits a pixel")
    if layout == "LA;16B":  # as many bytes as RGBA, which Pillow leaves as they are
        pillow.set_raw_mode(image, "RGBA")
        return _loaded(image, data).view(">u2").astype(np.uint16)
    if deep := _DEEP_COLOUR.fullmatch(layout):
        # Pillow keeps each value's high byte. Told the other byte order, it keeps the low one.
        with pillow.opened(data) as again:
            pillow.set_raw_mode(again, f"{deep[1]};16{_OTHER_ORDER[deep[2]]}")
            low = _loaded(again, data)
        values: Array = _loaded(image, data).astype(np.uint16) << 8 | low
        return values
    values = _loaded(image, data)
    if _INVERTED.fullmatch(layout):
        values = ~values
    if image.mode == "1":
        return values.astype(np.uint8)
    if few := _FEW_BITS.fullmatch(layout):
        return values >> (8 - int(few[1]))
    return with_tiffs_sign(image, values)


def with_tiffs_sign(image: Any, values: Array) -> Array:
    """Pillow takes int8 for uint8, and uint32 for int32."""
    if image.format == "TIFF":
        kind = tiff_tag(image.tag_v2, pillow.SAMPLE_FORMAT), tiff_tag(image.tag_v2, pillow.BITS)
        if dtype := {(2, 8): np.int8, (1, 32): np.uint32}.get(kind):
            return values.view(dtype)
    return values


def _loaded(image: Opened, data: bytes) -> Array:
    pillow.load(image, data)
    values = np.asarray(image)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _changed(kind: str) -> FormatError:
    return FormatError(
        f"the stored values of {kind} can't be read, only a conversion of them. "
        'Pass image_mode="RGB", "RGBA" or "L" for that'
    )


def _check_tiff(image: Any, layout: str) -> None:
    tags = image.tag_v2
    if tiff_tag(tags, pillow.CHANNELS) > len(image.getbands()):
        raise _changed("a TIFF with extra channels")
    if layout.startswith("RGBa"):
        raise _changed("a TIFF with premultiplied alpha")
    if tiff_tag(tags, pillow.PLANAR) == 2 and _DEEP_COLOUR.fullmatch(layout):
        raise _changed("a TIFF with 16-bit colour in planes")


def _is_deep_avif(data: bytes) -> bool:
    configuration = data.find(b"av1C")
    return configuration >= 0 and bool(data[configuration + 6] & 0x40)


def _pnm_values(image: Opened, data: bytes) -> Array:
    decoder, _, offset, arguments = image.tile[0]
    if decoder == "raw" or not isinstance(arguments, tuple):
        return _loaded(image, data)
    largest, full = arguments[1], 65535 if image.mode == "I" else 255
    if largest <= full:
        stretched = _loaded(image, data)
        values: Array = (stretched * (largest / full)).round().astype(stretched.dtype)
        return values
    if decoder != "ppm":
        raise _changed("a plain-text PPM of more than 8 bits")
    shape = image.height, image.width, len(image.getbands())
    return np.frombuffer(data, ">u2", np.prod(shape), offset).reshape(shape).astype(np.uint16)


def _jpeg2000_values(image: Opened, data: bytes) -> Array:
    header = data.index(_CODESTREAM)
    channels = int.from_bytes(data[header + 40 : header + 42])
    depths = set(data[header + 42 : header + 42 + 3 * channels : 3])  # the top bit means signed
    bits, kept = max(depths) + 1, 16 if image.mode == "I;16" else 8
    if len(depths) > 1 or bits > kept:
        raise _changed("a JPEG 2000 with signed values, or colour of more than 8 bits")
    return _loaded(image, data) >> (kept - bits)
