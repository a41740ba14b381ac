"""CRCs of the pieces of media files."""

import zlib

# zlib gives up the GIL for more than this, and beside a busy thread it takes 5 ms to get back.
_PIECE = 5 * 1024
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def crc32(data: bytes | memoryview, value: int = 0) -> int:
    for start in range(0, len(data), _PIECE):
        value = zlib.crc32(data[start : start + _PIECE], value)
    return value


def ogg_crc(page: bytes) -> bytes:
    """As Ogg stores it. It is zlib's with the bits in the other order, and nothing inverted."""
    value = crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return value.to_bytes(4).translate(_REVERSED_BITS)


def flac_crc8(header: bytes) -> int:
    value = 0
    for byte in header:
        value = _CRC8[value ^ byte]
    return value


def _crc8_of(value: int) -> int:
    for _ in range(8):
        value = value << 1 ^ (0x107 if value & 0x80 else 0)
    return value


_CRC8 = bytes(map(_crc8_of, range(256)))
