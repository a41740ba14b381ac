"""FLAC. Its frames are numbered, so the first and the last tell the length."""

from collections.abc import Iterator
from typing import NamedTuple

from aioloader.codecs.checksums import flac_crc8
from aioloader.codecs.containers.clip import Clip, damaged, truncated, unsupported

START = b"fLaC"

_STARTS = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")
_FIXED_BLOCKS, _VARIABLE_BLOCKS = b"\xff\xf8", b"\xff\xf9"
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << shift for shift in range(8)))
_MOST_FRAMES = 2**36 - 1
_RECENT_HEADERS, _LONGEST_GAP = 8, 32


class _Frame(NamedTuple):
    number: int
    """Among the frames if blocks have a fixed size, and else of its first sample."""
    size: int
    layout: tuple[int, int]
    """The codes of its rate and its bits."""


def read(data: bytes, start: int) -> tuple[list[Clip], int]:
    """The clip that starts here, and where it ends."""
    offset, last = start + len(START), False
    while not last:
        head = int.from_bytes(data[offset : offset + 4])
        offset, last = offset + 4 + (head & 0xFFFFFF), head >= 2**31
        if offset > len(data):
            raise truncated("the FLAC ends within its header")
    end = data.find(START, offset)
    while end >= 0 and not data.startswith(_STARTS, end):
        end = data.find(START, end + 1)
    end = len(data) if end < 0 else end
    if not data.startswith(_STARTS, start):
        raise damaged("the FLAC doesn't start with its STREAMINFO")
    return [_clip(data, data[start + 8 : start + 42], offset, end)], end


def declared_values(data: bytes) -> int:
    """Frames times channels, by the header of a file that starts with it. 0 if it doesn't say."""
    fields = int.from_bytes(data[18:26])
    return (fields & _MOST_FRAMES) * ((fields >> 41 & 7) + 1)


def _clip(data: bytes, info: bytes, start: int, end: int) -> Clip:
    fields = int.from_bytes(info[10:18])
    rate, channels, bits = fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1
    declared, frames = fields & _MOST_FRAMES, 0
    if not rate:
        raise damaged("the FLAC's header gives a rate of 0")
    if start < end:
        first = _frame_at(data, start)
        if first is None:
            raise damaged("the FLAC's first frame can't be read")
        frames, finished = _length(data, first, start, end)
        declared = frames if finished else declared
        if bits in (12, 20) and first.layout[1]:
            bits = 24  # libsndfile opens 8, 16 and 24 bits, but scales by each frame's own
    if bits not in (8, 16, 24):
        raise unsupported(f"{bits}-bit FLAC")
    if frames < declared:
        raise truncated(f"at most {frames:,} of {declared:,} frames are there")
    fields = fields >> 41 << 41 | (bits - 1) << 36 | min(frames, _MOST_FRAMES)
    head = _STARTS[1] + info[:10] + fields.to_bytes(8) + info[18:]
    return Clip((head, memoryview(data)[start:end]), rate, channels, frames)


def _length(data: bytes, first: _Frame, start: int, end: int) -> tuple[int, bool]:
    """The samples in each channel, and whether the last frame can only be the last."""
    fixed = data.startswith(_FIXED_BLOCKS, start)
    later: list[_Frame] = []
    # Compressed samples can look like a header, so one counts if it follows on from another.
    for frame in _frames_backwards(data, first, start, end):
        following = frame.number + (1 if fixed else frame.size)
        if last := next((other for other in later if other.number == following), None):
            # One shortly after has lost the frames before it, and decoding will fail at the gap.
            step = first.size if fixed else 1
            if 0 < (later[0].number - last.number) * step < _LONGEST_GAP * first.size:
                last = later[0]
            if last.number < first.number:
                break
            return (last.number - first.number) * step + last.size, fixed and last.size < first.size
        later = [*later[-_RECENT_HEADERS:], frame]
    if len(later) > 2 or later[-1] != first:
        raise damaged("the FLAC's frames are out of order")
    return first.size, False


def _frames_backwards(data: bytes, first: _Frame, start: int, end: int) -> Iterator[_Frame]:
    sync = data[start : start + 2]
    while (end := data.rfind(sync, start, end)) >= 0:
        if (frame := _frame_at(data, end)) and frame.layout == first.layout:
            yield frame


def _frame_at(data: bytes, offset: int) -> _Frame | None:
    header = data[offset : offset + 16]
    if len(header) < 6 or header[:2] not in (_FIXED_BLOCKS, _VARIABLE_BLOCKS):
        return None
    size_code, rate_code = divmod(header[2], 16)
    ones = 8 - (header[4] ^ 0xFF).bit_length()  # the number is coded as UTF-8 would code it
    if not size_code or ones in (1, 8):
        return None
    number, place = header[4] & 0x7F >> ones, 4 + max(1, ones)
    for byte in header[5:place]:
        number = number << 6 | byte & 0x3F
    size = _BLOCK_SIZES[size_code]
    if not size:
        size = int.from_bytes(header[place : place + size_code - 5]) + 1
        place += size_code - 5
    place += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if place >= len(header) or flac_crc8(header[:place]) != header[place]:
        return None
    return _Frame(number, size, (rate_code, header[3] & 0x0F))
