"""Telling the packets that no other frame depends on, in H.264 and HEVC.

FFmpeg's `skip_frame` would do the same, but then a damaged packet is also dropped without a word.
"""

from collections.abc import Callable
from typing import Any

_H264_SLICE, _H264_EXTRAS = 1, (6, 9, 12)
_HEVC_SLICES, _HEVC_EXTRAS = (0, 2, 4, 6, 8), (35, 38, 39, 40)
_HEVC_LAYERS_AT = 21


def disposable_test(context: Any) -> Callable[[Any], bool]:
    """A test of this decoder's packets."""
    header = context.extradata or b""
    if context.name == "h264" and len(header) > 4 and header[0] == 1:
        return lambda packet: _only_has(packet, header[4] % 4 + 1, _h264_role)
    if context.name == "hevc" and len(header) > _HEVC_LAYERS_AT and header[0] == 1:
        layers, length = header[_HEVC_LAYERS_AT] >> 3 & 7, header[_HEVC_LAYERS_AT] % 4 + 1
        return lambda packet: _only_has(packet, length, lambda unit: _hevc_role(unit, layers))
    return lambda packet: False


def _only_has(packet: Any, length: int, role: Callable[[memoryview], str]) -> bool:
    """Whether it is whole units, each after its size, with a slice and nothing that is needed."""
    data, roles = memoryview(packet), set()
    while data and "needed" not in roles:
        size = int.from_bytes(data[:length])
        if not 2 <= size <= len(data) - length:
            return False
        roles.add(role(data[length:]))
        data = data[length + size :]
    return roles - {"extra"} == {"slice"}


def _h264_role(unit: memoryview) -> str:
    # The whole byte is compared, since its upper bits are set in a slice that others refer to.
    return "slice" if unit[0] == _H264_SLICE else "extra" if unit[0] in _H264_EXTRAS else "needed"


def _hevc_role(unit: memoryview, layers: int) -> str:
    if unit[0] >> 1 in _HEVC_SLICES and unit[1] == layers:  # a higher layer might refer to it
        return "slice"
    return "extra" if unit[0] >> 1 in _HEVC_EXTRAS else "needed"
