"""What every container's reader gives, and the tags that may stand between clips."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from aioloader.errors import FormatError

_ID3V2 = re.compile(rb"ID3[\2-\4].(.)([\0-\x7f]{4})", re.DOTALL)
_ZEROS = re.compile(rb"\0+")


class Clip(NamedTuple):
    """One recording. A file holds several if they were joined end to end."""

    parts: Sequence[bytes | memoryview]
    """Together, a file in which libsndfile finds every frame."""
    rate: int
    channels: int
    frames: int
    exact: bool = True
    """If false, `frames` is an estimate, and libsndfile counts them."""
    skip: int = 0
    """Decoded frames that come before the recording."""
    pcm16: memoryview | None = None
    """The samples, if they are little-endian 16-bit integers and so need no decoder."""


def truncated(reason: str) -> FormatError:
    return FormatError(f"the audio is truncated: {reason}")


def damaged(reason: str) -> FormatError:
    return FormatError(f"the audio is damaged: {reason}")


def unsupported(kind: str) -> FormatError:
    return FormatError(f"{kind} is not supported. Convert the file to WAV or 24-bit FLAC")


def after_tags(data: bytes, offset: int) -> int:
    """Past any ID3 and APE tags that start here, and zeros that pad them."""
    while True:
        if tag := _ID3V2.match(data, offset):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2])))
            offset += size + (20 if tag[1][0] & 0x10 else 10)
        elif data.startswith(b"TAG", offset):
            offset += 128
        elif data.startswith(b"APETAGEX", offset):
            offset += 32 + int.from_bytes(data[offset + 12 : offset + 16], "little")
        elif zeros := _ZEROS.match(data, offset):
            offset = zeros.end()
        else:
            return min(offset, len(data))
