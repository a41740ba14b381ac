"""Many small PNGs at once.

Pillow takes 90 us to open one, whatever its size. Here zlib inflates each, and Pillow undoes the
filters of them all as one tall image.
"""

import contextlib
import struct
import threading
import zlib
from collections.abc import Sequence

import numpy as np

from aioloader.sample import Array

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_HEADER_BYTES, _DATA_START, _FRAME_BYTES = 33, 41, 57
_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}  # 8 bits, not interlaced
_MOST_PIXELS = 64 * 64
_MOST_BYTES = 256 * 1024 * 1024
_AT_ONCE = 512
_TINY_BYTES = 2048

# zlib gives up the GIL for each image. If they are tiny, two threads only hand it back and forth.
_tiny = threading.Lock()


def decode_alike(files: Sequence[bytes], mode: str | None) -> Array | None:
    """As `decode_image` would give them, stacked. None unless all are small, of one size, and
    hold nothing but their pixels."""
    header = files[0][:_HEADER_BYTES]
    stored = _MODES.get(header[24:29])
    if not header.startswith(_START) or stored is None:
        return None
    if zlib.crc32(header[12:29]) != int.from_bytes(header[29:]):
        return None
    width, height = struct.unpack(">II", header[16:24])
    shape = len(files), height, width, len(mode or stored)
    if not 0 < width * height <= _MOST_PIXELS or np.prod(shape) > _MOST_BYTES:
        return None
    images = np.empty(shape, np.uint8)
    try:
        for start in range(0, len(files), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            with _tiny if width * height * len(stored) < _TINY_BYTES else contextlib.nullcontext():
                _decode_into(images[part], files[part], header, stored, mode or stored)
    except (ValueError, zlib.error):
        return None
    return images


def _decode_into(
    images: Array, files: Sequence[bytes], header: bytes, stored: str, mode: str
) -> None:
    from PIL import Image

    count, height, width, channels = images.shape
    row_bytes = 1 + width * len(stored)
    size = height * row_bytes
    rows = [b""]
    for file in files:
        start = header + (len(file) - _FRAME_BYTES).to_bytes(4, signed=True) + b"IDAT"
        if not (file.startswith(start) and file.endswith(_END) and len(file) < 2 * size + 256):
            raise ValueError("it has other chunks")
        rows.append(zlib.decompress(file[_DATA_START:-16], bufsize=size + 1))
        if len(rows[-1]) != size:
            raise ValueError("it has other rows than its header says")
    # A first row's filter refers to a row of zeros above it, so each image gets one.
    filtered = zlib.compress(bytes(row_bytes).join(rows), 0)
    tall = Image.frombytes(stored, (width, count * (height + 1)), filtered, "zip", stored)
    pixels = np.asarray(tall if mode == stored else tall.convert(mode))
    images[...] = pixels.reshape(count, height + 1, width, channels)[:, 1:]
