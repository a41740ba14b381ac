"""A sample as bytes, and back with its arrays as read-only views. Reading runs no code.

docs/caching.md has the layout. Changing it needs a new `VERSION` in `folder.py`.
"""

import datetime
import decimal
import json
import math
import struct
from typing import Any

import numpy as np

from aioloader.codecs.tagged import from_tagged, tag, tagged_target, to_tagged
from aioloader.sample import Audio, Frames, Video
from aioloader.targets import TARGETS

ALIGNMENT = 64

_HEAD = struct.Struct("<16sQ")
_PLAIN = frozenset({str, int, bool, type(None)})
_TAGGED = frozenset(
    {float, complex, decimal.Decimal}
    | {datetime.datetime, datetime.date, datetime.time, datetime.timedelta}
)


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def pack(key: bytes, sample: Any) -> bytes:
    """A `TypeError` for what would not come back just as it is, such as a named tuple."""
    buffers: list[Any] = []
    end = 0

    def place(data: Any, size: int) -> int:
        nonlocal end
        buffers.extend((data, bytes(-size % ALIGNMENT)))
        start, end = end, end + aligned(size)
        return start

    def described(value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is dict:
            if "$" not in value and all(type(name) is str for name in value):
                return {name: described(part) for name, part in value.items()}
            return tag("dict", *([described(n), described(part)] for n, part in value.items()))
        if kind is list:
            return list(map(described, value))
        if kind is tuple:
            return tag("tuple", *map(described, value))
        if kind is Audio:
            return tag("Audio", described(value.samples), described(value.sample_rate))
        if kind is Video:
            return tag("Video", described(value.frames), described(value.timestamps))
        if kind is Frames:
            return tag("Frames", described(np.asarray(value)))
        if kind in TARGETS.values():
            return tagged_target(value, described)
        if kind is bytes:
            return tag("data", place(value, len(value)), len(value))
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            if value.dtype == object:
                return tag("objects", value.shape, described(value.ravel().tolist()))
            if value.dtype.kind in "biufcmMSU" and value.dtype.itemsize:
                start = place(np.ascontiguousarray(value).reshape(-1).view(np.uint8), value.nbytes)
                name = "number" if isinstance(value, np.generic) else "view"
                return tag(name, start, value.dtype.str, value.shape)
        if kind in _TAGGED:
            return to_tagged(value)
        raise TypeError(f"it holds a {kind.__name__}")

    text = json.dumps(described(sample), separators=(",", ":")).encode()
    padding = bytes(-(_HEAD.size + len(text)) % ALIGNMENT)
    return b"".join([_HEAD.pack(key, len(text)), text, padding, *buffers])


def unpack(entry: memoryview) -> Any:
    """Containers are new each time, and arrays share the entry's memory."""
    end = _HEAD.size + _HEAD.unpack_from(entry)[1]
    first = aligned(end)

    def view(start: int, dtype: str, shape: list[int]) -> Any:
        return np.frombuffer(entry, dtype, math.prod(shape), first + start).reshape(shape)

    makers: dict[str, Any] = {
        "view": view,
        "Frames": lambda array: array.view(Frames),
        "number": lambda *where: view(*where)[()],
        "data": lambda start, size: bytes(entry[first + start : first + start + size]),
    }
    return from_tagged(json.loads(str(entry[_HEAD.size : end], "ascii")), makers)


def checksum(entry: bytes | memoryview) -> int:
    """The sum of its 64-bit words, which finds pages that a power cut left unwritten.

    A CRC would cost as much as resizing the photo does.
    """
    return int(np.add.reduce(np.frombuffer(entry, "<u8")))
