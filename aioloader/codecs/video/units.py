"""The units that a packet of H.264 or HEVC consists of, in MP4 and Matroska."""

from collections.abc import Iterator
from typing import Any

_H264_SLICES, _H264_UNREFERENCED, _H264_EXTRAS = (1, 5), 1, (6, 9, 12)
_HEVC_LAST_SLICE, _HEVC_UNREFERENCED, _HEVC_EXTRAS = 31, (0, 2, 4, 6, 8), (35, 38, 39, 40)
_HEVC_LAYOUT_AT = 21
_HOLE = bytes(16)


class Units:
    """Its tests are false for any other codec."""

    def __init__(self, context: Any) -> None:
        header, self._is_hevc = context.extradata or b"", context.name == "hevc"
        place = _HEVC_LAYOUT_AT if self._is_hevc else 4
        known = context.name in ("h264", "hevc") and len(header) > place and header[0] == 1
        self._size_bytes = header[place] % 4 + 1 if known else 0
        self._layers = header[place] >> 3 & 7 if known else 0

    def is_disposable(self, packet: Any) -> bool:
        """Whether no other frame depends on it.

        FFmpeg's `skip_frame` would do, but then it also drops a damaged packet without a word.
        """
        found = False
        for unit in self._split(packet):
            if self._is_unreferenced(unit):
                found = True
            elif not self._is_extra(unit):
                return False
        return found

    def has_hole(self, packet: Any) -> bool:
        """Whether a slice has zeros in its midst, as an unfinished download leaves them.

        No encoder may write them, but a decoder can take them for the slice's end.
        """
        for unit in filter(self._is_slice, self._split(packet)):
            rest = bytes(unit).partition(_HOLE)[2].lstrip(b"\0")
            if rest and rest[0] != 1:  # padding, before a start code that a muxer left in
                return True
        return False

    def _split(self, packet: Any) -> Iterator[memoryview]:
        """What can't be split is given as a unit of no known kind."""
        data, skip = memoryview(packet if self._size_bytes else b""), self._size_bytes
        while data:
            size = int.from_bytes(data[:skip])
            if not 2 <= size <= len(data) - skip:
                yield memoryview(b"\xff\xff")
                return
            yield data[skip : skip + size]
            data = data[skip + size :]

    def _is_slice(self, unit: memoryview) -> bool:
        return unit[0] >> 1 <= _HEVC_LAST_SLICE if self._is_hevc else unit[0] % 32 in _H264_SLICES

    def _is_unreferenced(self, unit: memoryview) -> bool:
        if self._is_hevc:  # a higher temporal layer might refer to it
            return unit[0] >> 1 in _HEVC_UNREFERENCED and unit[1] == self._layers
        return unit[0] == _H264_UNREFERENCED  # the upper bits are set in a reference

    def _is_extra(self, unit: memoryview) -> bool:
        return unit[0] >> 1 in _HEVC_EXTRAS if self._is_hevc else unit[0] in _H264_EXTRAS
