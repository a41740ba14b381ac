"""MPEG audio. Its frames are counted, since libsndfile stops where it reckons that they end."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from aioloader.codecs.containers.clip import Clip, after_tags, damaged, truncated

_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x10-\xeb]")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_INFO_NAMES = (b"Xing", b"Info")
_VBRI_OFFSET = 36
_RATES = (44_100, 48_000, 32_000)
_LOW_KBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KBITS = {  # by whether it is MPEG-1, and by layer
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KBITS,
    (False, 3): _LOW_KBITS,
}
_DECODER_DELAY = 529
_FRAMES_TO_TRUST = 3


class _Format(NamedTuple):
    rate: int
    channels: int
    layer: int
    samples: int
    """In each frame and channel."""


class _Header(NamedTuple):
    size: int
    format: _Format
    info_offset: int


class _Info(NamedTuple):
    """What a Xing or VBRI frame says of the frames after it. A count of 0 is unknown."""

    frame: bytes
    frames: int
    size: int
    delay: int | None = None
    padding: int = 0


@dataclass(slots=True)
class _Recording:
    format: _Format
    info: _Info | None
    parts: list[memoryview]
    frames: int = 0
    size: int = 0


def starts_at(data: bytes, offset: int) -> bool:
    """Whether frames follow one another from here. Any bytes can look like one."""
    first = header = _header(data[offset : offset + 4])
    for _ in range(_FRAMES_TO_TRUST):
        if first is None or header is None or header.format != first.format:
            return False
        offset += header.size
        if offset == len(data) or data.startswith(_TAGS, offset):
            break
        header = _header(data[offset : offset + 4])
    return True


def read(data: bytes, start: int) -> tuple[list[Clip], int]:
    """The clips from here to the end of the file."""
    recordings: list[_Recording] = []
    end, offset = start, first_frames(data, start)
    while offset < len(data) and (header := _header(data[offset : offset + 4])):
        info, last = _info(data, offset, header), recordings[-1] if recordings else None
        if last and not info and offset > end and not data.startswith(_TAGS, end):
            raise damaged(f"the {offset - end:,} bytes from byte {end:,} are no MP3 frames")
        if last and not last.frames:  # a Xing frame that another tool left in front
            recordings.pop()
        if (
            info
            or not (last and last.frames and last.format == header.format)
            or _is_complete(last)
        ):
            recordings.append(_Recording(header.format, info, [], size=header.size * bool(info)))
        end = _walk(data, offset + header.size * bool(info), recordings[-1])
        following = _header(data[end : end + 4])
        if following and end + following.size > len(data):
            if following.format == header.format and not _is_complete(recordings[-1]):
                raise truncated("the MP3 ends within a frame")
            break
        offset = first_frames(data, end)
    if not recordings:
        raise damaged("it holds no MP3 frames")
    return [_clip(recording) for recording in recordings], len(data)


@functools.lru_cache(4096)
def _header(head: bytes) -> _Header | None:
    if len(head) < 4 or not _SYNC.match(head) or head[2] & 12 == 12:
        return None
    version, layer = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3)
    mpeg1, channels = version == 3, 1 if head[3] >> 6 == 3 else 2
    rate = _RATES[head[2] >> 2 & 3] >> {3: 0, 2: 1, 0: 2}[version]
    samples = 384 if layer == 1 else 1152 if mpeg1 or layer == 2 else 576
    slot = 4 if layer == 1 else 1
    slots = samples * 125 * _KBITS[mpeg1, layer][(head[2] >> 4) - 1] // rate // slot
    side_bytes = ((9, 17), (17, 32))[mpeg1][channels - 1]
    size = (slots + (head[2] >> 1 & 1)) * slot
    return _Header(size, _Format(rate, channels, layer, samples), 4 + side_bytes)


def first_frames(data: bytes, offset: int) -> int:
    """Where frames start again, past tags and anything else. The end of the file if nowhere."""
    offset = after_tags(data, offset)
    while found := _SYNC.search(data, offset):
        if starts_at(data, found.start()):
            return found.start()
        offset = found.start() + 1
    return len(data)


def _walk(data: bytes, start: int, recording: _Recording) -> int:
    """Add the whole frames from here that go on with a recording, and say where they end."""
    offset, frames = start, 0
    while header := _header(data[offset : offset + 4]):
        size, format, info_offset = header
        if format != recording.format or offset + size > len(data):
            break
        if data.startswith(_INFO_NAMES, offset + info_offset) and _info(data, offset, header):
            break
        offset, frames = offset + size, frames + 1
    recording.parts.append(memoryview(data)[start:offset])
    recording.frames += frames
    recording.size += offset - start
    return offset


def _info(data: bytes, offset: int, header: _Header) -> _Info | None:
    frame = data[offset : offset + header.size]
    if frame.startswith(b"VBRI", _VBRI_OFFSET):
        return _Info(frame, int.from_bytes(frame[50:54]), int.from_bytes(frame[46:50]))
    place = header.info_offset
    if not frame.startswith(_INFO_NAMES, place) or any(frame[6:place]):
        return None
    flags, place, counts = int.from_bytes(frame[place + 4 : place + 8]), place + 8, []
    for flag, size in ((1, 4), (2, 4), (4, 100), (8, 4)):  # frames, bytes, an index, the quality
        size *= bool(flags & flag)
        counts.append(int.from_bytes(frame[place : place + size]))
        place += size
    if not any(frame[place : place + 1]):  # where LAME's tag would have the encoder's name
        return _Info(frame, counts[0], counts[1])
    delay, padding = divmod(int.from_bytes(frame[place + 21 : place + 24]), 4096)
    return _Info(frame, counts[0], counts[1], delay, padding)


def _is_complete(recording: _Recording) -> bool:
    return recording.info is not None and 0 < recording.info.frames == recording.frames


def _clip(recording: _Recording) -> Clip:
    info, (rate, channels, _, samples) = recording.info or _Info(b"", 0, 0), recording.format
    # Some writers count the Xing frame too. If all the bytes are there, the count is wrong.
    if recording.frames < info.frames - 1 and not 0 < info.size <= recording.size:
        raise truncated(f"{recording.frames:,} of {info.frames:,} MP3 frames are there")
    start, end = 0, recording.frames * samples
    if info.delay is not None:
        start = info.delay + _DECODER_DELAY
        if _is_complete(recording) or info.size == recording.size:
            end -= max(0, info.padding - _DECODER_DELAY)
    if end <= start:
        return Clip((), rate, channels, 0)
    if info.delay is not None and _is_complete(recording) and info.size == recording.size:
        return Clip((info.frame, *recording.parts), rate, channels, end - start)
    # libsndfile divides the file's size by the first frame's. After a silent frame of the
    # smallest size, with nothing that states a length, it expects no fewer than there are.
    head = next(bytes(part[:4]) for part in recording.parts if part)
    head = bytes([0xFF, head[1] | 1, 0x10 | head[2] & 12, head[3]])
    smallest = _header(head)
    assert smallest is not None
    silence = head.ljust(smallest.size, b"\0")
    return Clip((silence, *recording.parts), rate, channels, end - start, skip=samples + start)
