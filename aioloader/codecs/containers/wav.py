"""WAV, with its big-endian and 64-bit kinds."""

import re
import struct
from typing import Literal

from aioloader.codecs.containers import mp3
from aioloader.codecs.containers.clip import Clip, damaged, truncated, unsupported

START = re.compile(rb"(?:RIFF|RIFX|RF64|BW64)....WAVE", re.DOTALL)

_CHUNK_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_TAGS = (b"LIST", b"id3 ", b"ID3 ")
_PCM, _MP3, _EXTENSIBLE = 0x01, 0x55, 0xFFFE
_ONE_FRAME_A_BLOCK = (_PCM, 0x03, 0x06, 0x07)  # also floats, A-law and mu-law
_COMPRESSED = (0x02, 0x11, 0x31, 0x38, 0x40)  # kinds of ADPCM, and GSM
_MOST_FRAMES_A_BYTE = 5


def read(data: bytes, start: int) -> tuple[list[Clip], int]:
    """The clips of the file that starts here, and where it ends."""
    order: Literal["big", "little"] = "big" if data.startswith(b"RIFX", start) else "little"
    offset, description, long_size = start + 12, b"", None
    while not data.startswith(b"data", offset):
        body, size = offset + 8, int.from_bytes(data[offset + 4 : offset + 8], order)
        if body + size > len(data):
            raise truncated("the WAV has no data chunk")
        if data.startswith(b"fmt ", offset):
            description = data[body : body + size]
        elif data.startswith(b"ds64", offset):
            long_size = int.from_bytes(data[body + 8 : body + 16], order)
        offset = _past_padding(data, body + size, size)
    body, size = offset + 8, int.from_bytes(data[offset + 4 : offset + 8], order)
    if body > len(data) or len(description) < 16:
        raise damaged("the WAV's header is incomplete")
    if long_size is not None and size == 0xFFFFFFFF:
        size = long_size
    whole = start + 8 + int.from_bytes(data[start + 4 : start + 8], order) == len(data)
    if whole and body + size > len(data):  # nothing is cut off, so the size is wrong
        size = len(data) - body
    body_end, end = _extent(data, body, size, order)
    return _clips(description, memoryview(data)[body:body_end], order), end


def _past_padding(data: bytes, end: int, size: int) -> int:
    """A chunk of odd size should have a byte of padding, which some writers leave out."""
    return end + 1 if size % 2 and not _CHUNK_NAME.match(data, end) else end


def _extent(data: bytes, body: int, size: int, order: Literal["big", "little"]) -> tuple[int, int]:
    """Where the samples end, and where the chunks after them do."""
    # A writer that can't seek back declares nothing, or about 2 or 4 GiB.
    placeholder = 0x7FFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size <= 0xFFFFFFFF
    if body + size <= len(data):
        end = _after_chunks(data, _past_padding(data, body + size, size), order)
        if size or end >= len(data) or START.match(data, end):
            return body + size, end
    elif not (placeholder or size >= 2**63 - 1):
        raise truncated(f"{len(data) - body:,} of {size:,} bytes are there")
    found = body + 7
    while (found := data.find(b"WAVE", found + 1)) >= 0:
        if START.match(data, found - 8):
            return found - 8, found - 8
    return len(data), len(data)


def _after_chunks(data: bytes, offset: int, order: Literal["big", "little"]) -> int:
    while _CHUNK_NAME.match(data, offset) and not START.match(data, offset):
        size = int.from_bytes(data[offset + 4 : offset + 8], order)
        if offset + 8 + size > len(data):
            return len(data) if data.startswith(_TAGS, offset) else offset
        offset = _past_padding(data, offset + 8 + size, size)
    return offset


def _clips(description: bytes, samples: memoryview, order: Literal["big", "little"]) -> list[Clip]:
    sign = "<" if order == "little" else ">"
    codec, channels, rate, _, block, bits = struct.unpack_from(f"{sign}HHIIHH", description)
    if codec == _EXTENSIBLE:
        codec = int.from_bytes(description[24:26], order)
    if codec == _MP3:
        return mp3.read(bytes(samples), 0)[0]
    if codec not in _ONE_FRAME_A_BLOCK and codec not in _COMPRESSED:
        raise unsupported(f"WAV with the codec 0x{codec:04x}")
    if not (0 < channels <= 1024 and 0 < rate < 2**31):
        raise damaged(f"the WAV's header gives {channels} channels at {rate} Hz")
    # Of a file over 4 GiB, this is more than the limit on samples allows.
    samples = samples[: 0xFFFF0000 // max(1, block) * max(1, block)]
    description += bytes(len(description) % 2)
    riff = b"RIFF" if order == "little" else b"RIFX"
    total = min(20 + len(description) + len(samples), 0xFFFFFFFF)
    parts = (
        struct.pack(f"{sign}4sI8sI", riff, total, b"WAVEfmt ", len(description)),
        description,
        struct.pack(f"{sign}4sI", b"data", len(samples)),
        samples,
    )
    if codec in _COMPRESSED or not 0 < block == channels * -(-bits // 8):
        frames = len(samples) * _MOST_FRAMES_A_BYTE // channels
        return [Clip(parts, rate, channels, frames, exact=False)]
    pcm16 = samples if (codec, bits, order) == (_PCM, 16, "little") else None
    return [Clip(parts, rate, channels, len(samples) // block, pcm16=pcm16)]
