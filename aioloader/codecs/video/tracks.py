"""Telling a file of sound from a video, where both have the same ending."""

import io
import re

from aioloader.codecs.video import mp4
from aioloader.errors import FormatError

_MATROSKA = b"\x1a\x45\xdf\xa3"
_MATROSKA_HEADER_BYTES = 64 * 1024
_CLUSTER = b"\x1f\x43\xb6\x75"
_CODEC = re.compile(rb"\x86(?:[\x83-\xa0]|\x01\0{6}.)([AV])_[A-Z]", re.DOTALL)
_HANDLER = re.compile(rb"hdlr\0{4}(?:\0{4}|mhlr)(soun|vide)")


def is_only_sound(data: bytes) -> bool:
    """False if its header doesn't say so: the decoder will tell what is wrong with it."""
    if data.startswith(_MATROSKA):
        return set(_CODEC.findall(data[:_MATROSKA_HEADER_BYTES].partition(_CLUSTER)[0])) == {b"A"}
    try:
        return set(_HANDLER.findall(mp4.read_movie(io.BytesIO(data)))) == {b"soun"}
    except FormatError:
        return False
