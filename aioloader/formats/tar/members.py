"""Walking the members of a tar.

`tarfile` costs as much for a sample as a small image's decoding does, all of it under the GIL,
and takes a damaged header for the end of the archive. So it judges only the unusual headers.
"""

import tarfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

BLOCK = 512

_EMPTY = bytes(BLOCK)
_ADLER_MODULUS = 65521
_FILES, _FOLDER = b"0\x007", b"5"[0]
_WITHOUT_DATA = b"123456"
_PAX, _LONG_NAME, _IGNORED = b"xX", b"L"[0], b"gKV"


class Member(NamedTuple):
    name: str
    start: int
    """Of its first header."""
    data: int
    size: int
    regular: bool

    @property
    def stop(self) -> int:
        return self.data + -(-self.size // BLOCK) * BLOCK


class Walk:
    """Iterating gives each member but folders, even if its data runs past the end. It raises
    `ValueError` at a damaged header."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0
        """Of the next member's first header, or of the end marker."""
        self.needed = 0
        """How far the bytes must reach to get on."""
        self.ended = False

    def __iter__(self) -> Iterator[Member]:
        data, at = self._data, 0
        extended: dict[bytes, bytes] = {}
        while len(header := data[at : at + BLOCK]) == BLOCK:
            if header == _EMPTY:
                self.ended = not extended
                return
            kind, size = header[156], _checked_size(header)
            if kind in _WITHOUT_DATA:
                size = 0
            elif b"size" in extended and kind not in _PAX:
                size = _whole_number(extended[b"size"])
            body, at = at + BLOCK, at + BLOCK + -(-size // BLOCK) * BLOCK
            self.needed = at
            if kind in _PAX or kind == _LONG_NAME or kind in _IGNORED:
                if at <= len(data) and kind not in _IGNORED:
                    extended |= _extension(kind, data[body : body + size])
                continue
            name = (extended.get(b"path") or _name(header)).decode(errors="surrogateescape")
            if kind != _FOLDER and not name.endswith("/"):
                regular = kind in _FILES and not any(b"sparse" in key for key in extended)
                yield Member(name, self.position, body, size, regular)
            self.position, extended = at, {}


def _checked_size(header: bytes) -> int:
    try:
        # The low half of Adler-32 is one plus the sum of the bytes, and much quicker than `sum`.
        total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * ord(" ")
        if (total - int(header[148:156].strip(b" \0"), 8)) % _ADLER_MODULUS == 0:
            return _whole_number(header[124:136].strip(b" \0"), 8)
    except ValueError:
        pass
    try:
        return _whole_number(b"%d" % tarfile.TarInfo.frombuf(header, "utf-8", "replace").size)
    except tarfile.TarError as error:
        raise ValueError(f"a header is damaged, or this is no tar file ({error})") from None


def _whole_number(digits: bytes, base: int = 10) -> int:
    if not digits.isdigit():
        raise ValueError(f"a header is damaged: it gives a size of {digits[:20]!r}")
    return int(digits, base)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _extension(kind: int, body: bytes) -> dict[bytes, bytes]:
    if kind == _LONG_NAME:
        return {b"path": body.partition(b"\0")[0]}
    found, at = {}, 0
    while at < len(body) and body[at]:  # each entry is "LENGTH key=value\n"
        digits = body[at : at + 20].partition(b" ")[0]
        end = at + _whole_number(digits)
        key, equals, value = body[at + len(digits) + 1 : end].partition(b"=")
        if not (equals and value.endswith(b"\n") and end <= len(body)):
            raise ValueError("an extended header is damaged")
        found[key], at = value[:-1], end
    return found
