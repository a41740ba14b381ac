"""Telling a damaged JPEG from an untidy one.

libjpeg only warns of lost data, and fills in. Pillow hides its warnings, and simplejpeg reports
only the first, or ignores them all along with any fatal error that follows. So the harmless causes
of warnings are taken out of the file, and what still warns is damage.
"""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from aioloader.codecs.limits import check_image_size
from aioloader.errors import FormatError

START, END = b"\xff\xd8", b"\xff\xd9"
MOST_STRAY_BYTES = 32
"""More than this between segments, unless they are zeros, is data that the decoder lost."""

_SCAN, _JFIF, _PROFILE, _ADOBE = 0xDA, 0xE0, 0xE2, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_LOSSLESS = (0xC3, 0xCB)
_HIERARCHICAL = (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF)
_MOST_SCANS = 256
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # restart markers are a part of a scan
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


class _Frame(NamedTuple):
    marker: int = 0
    channels: int = 0


def checked(data: bytes) -> bytes:
    """The same picture as a file that libjpeg decodes without a warning, or a `FormatError`."""
    frame, scans = _tidy_scans(data)
    tidy = b"".join([START, *scans, END])
    # A lossless file can't be scaled, and would overrun the buffer made for a scaled one.
    if frame.marker in _LOSSLESS or not _simplejpeg_opens(tidy):
        _check_with_pillow(tidy, single_scan=frame.marker in _SEQUENTIAL and len(scans) == 1)
    elif _complaint(tidy):
        tidy = START
        for scan in scans:
            tidy = _without_stray_bytes(tidy + scan)
        tidy += END
    return tidy


def left_over(complaint: str) -> int:
    """How many bytes lay unread before the end marker, if libjpeg warned of nothing before that.

    Only its message tells. Should the words change, this gives 0, which counts as damage.
    """
    found = _LEFT_OVER.search(complaint)
    return int(found[1]) if found else 0


def _damaged(reason: object) -> FormatError:
    return FormatError(f"the JPEG is truncated or damaged: {reason}")


def _segments(data: bytes) -> Iterator[tuple[int, bytearray, bytes]]:
    """Each marker before the end's, its segment, and the bytes from there to the next marker."""
    found = _MARKER.search(data, len(START))
    while found and found[0] != END:
        start = found.start()
        end = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if end > len(data):
            raise _damaged("it ends within a segment")
        found = _MARKER.search(data, end)
        yield data[start + 1], bytearray(data[start:end]), data[end : found and found.start()]
    if not found:
        yield END[1], bytearray(), b""


def _tidy_scans(data: bytes) -> tuple[_Frame, list[bytes]]:
    """The frame, and each scan with the segments that precede it."""
    scans: list[bytes] = []
    pending: list[bytearray] = []
    frame, complete = _Frame(), False
    for marker, segment, following in _segments(data):
        if not segment:
            if not complete:  # of a single scan, the decoder tells whether all is there
                raise _damaged("it has no end marker")
        elif marker == _SCAN and len(segment) >= 10:
            pending.append(segment)
            for waiting in pending:
                _tidy(waiting, frame)
            scans.append(b"".join([*pending, following.rstrip(b"\xff")]))
            pending, complete = [], frame.marker in _SEQUENTIAL and segment[4] == frame.channels
            if len(scans) > _MOST_SCANS:
                raise _damaged(f"it has more than {_MOST_SCANS} scans")
        elif marker != _PROFILE:
            pending.append(segment)
            if marker in _FRAMES and len(segment) >= 10 and not frame.marker:
                frame = _read_frame(segment)
            # Notes often misstate their length. Bytes after a table are a lost table or scan.
            if marker < _JFIF and len(stray := following.strip(b"\0\xff")) > MOST_STRAY_BYTES:
                raise _damaged(f"{len(stray):,} bytes belong to no segment")
    if not (frame.marker and scans):
        raise _damaged("it has no frame or no scan")
    return frame, scans


def _tidy(segment: bytearray, frame: _Frame) -> None:
    """Put in the values that libjpeg would assume after a warning."""
    marker = segment[1]
    if marker == _SCAN and frame.marker in _SEQUENTIAL:
        segment[-3:] = 0, 63, 0  # the range of coefficients, which some writers leave at zero
    elif marker == _JFIF and segment.startswith(b"JFIF\0", 4) and len(segment) > 9:
        segment[9] = 1  # the version
    elif marker == _ADOBE and segment.startswith(b"Adobe", 4) and any(segment[15:16]):
        segment[15] = 2 if frame.channels == 4 else 1  # the colour transform


def _read_frame(segment: bytearray) -> _Frame:
    marker, bits, channels = segment[1], segment[4], segment[9]
    if marker in _HIERARCHICAL:
        raise FormatError("hierarchical JPEG is not supported")
    if bits != 8:
        raise FormatError(f"{bits}-bit JPEG is not supported, only 8-bit")
    if channels not in (1, 3, 4):
        raise FormatError(f"JPEG with {channels} channels is not supported")
    check_image_size(int.from_bytes(segment[5:7]), int.from_bytes(segment[7:9]))
    return _Frame(marker, channels)


def _simplejpeg_opens(data: bytes) -> bool:
    import simplejpeg

    try:
        simplejpeg.decode_jpeg_header(data, strict=False)
    except KeyError:  # it has no name for 4:4:1, but decodes it
        pass
    except ValueError:
        return False
    return True


def _check_with_pillow(data: bytes, single_scan: bool) -> None:
    """For rare kinds of subsampling. `frombytes` heeds no `LOAD_TRUNCATED_IMAGES`."""
    from PIL import Image, JpegImagePlugin

    if single_scan:  # without an end marker, libjpeg asks for what is missing and doesn't fill in
        data = data.removesuffix(END) + bytes(16)
    try:
        with JpegImagePlugin.JpegImageFile(io.BytesIO(data)) as image:
            check_image_size(image.height, image.width)
            Image.frombytes(image.mode, image.size, data, "jpeg", image.tile[0].args)
    except (SyntaxError, ValueError, OSError) as error:
        raise _damaged(error) from error


def _complaint(data: bytes) -> str | None:
    """libjpeg's first warning or error. It reads every coefficient, but writes few pixels."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return None


def _without_stray_bytes(start: bytes) -> bytes:
    """The start of a file, up to where its last scan really ends."""
    complaint = _complaint(start + END)
    if complaint is None:
        return start
    if count := left_over(complaint):
        # A scan that ends well within a run of zeros has read them in place of its data.
        padding = len(start) - len(start.rstrip(b"\0"))
        harmless = count <= MOST_STRAY_BYTES or abs(count - padding) <= MOST_STRAY_BYTES
        if harmless and _complaint(start[:-count] + END) is None:
            return start[:-count]
    raise _damaged(complaint.removeprefix("Corrupt JPEG data: "))
