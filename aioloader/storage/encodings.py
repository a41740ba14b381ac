"""Undoing a reply's Content-Encoding.

aiohttp would take a gzip stream that is cut short for a whole one, and obstore undoes nothing.
"""

import asyncio
import importlib
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

from aioloader.storage.contents import ZSTD_MODULE
from aioloader.storage.transport import Failure

ENCODINGS = ("gzip", "deflate", "br", "zstd")
"""Object stores keep any text at all in the header, and other text means nothing."""

_PIECE_BYTES = 256 * 1024
_PADDING = b"\0\r\n"


class Decoder:
    """The body that `read` gives, decoded in pieces of a bounded size, and checked to its end.

    With `raw`, it is checked but passed on as it came.
    """

    def __init__(
        self, encoding: str, read: Callable[[], Awaitable[bytes]], raw: bool, may_be_empty: bool
    ) -> None:
        self._encoding, self._read, self._raw = encoding, read, raw
        self._stream: Any = None
        self._pending = b""
        self._at_an_end = may_be_empty

    async def chunk(self) -> bytes:
        while True:
            while piece := self._decode():
                if not self._raw:
                    return piece
                await asyncio.sleep(0)  # a few bytes may hold gigabytes
            self._pending = data = await self._read()
            if not data and not self._at_an_end:
                raise Failure.dropped(f"the {self._encoding} body was cut short")
            if self._raw or not data:
                return data

    def _decode(self) -> bytes:
        """Nothing, once it needs more input. A body may be several streams, end to end."""
        while True:
            if self._stream is None:
                self._pending = self._pending.lstrip(_PADDING if self._encoding == "gzip" else b"")
                if not self._pending:
                    return b""
                self._stream = _decompressor(self._encoding, self._pending[0])
            stream = self._stream
            try:
                piece: bytes = stream.decompress(self._pending, _PIECE_BYTES)
            except Exception:  # each library has errors of its own
                raise Failure.dropped(f"the {self._encoding} body is damaged") from None
            self._at_an_end = stream.eof
            if stream.eof:
                self._stream, self._pending = None, stream.unused_data
            else:
                self._pending = getattr(stream, "unconsumed_tail", b"")
            if piece or not self._pending:
                return piece


def _decompressor(encoding: str, first_byte: int) -> Any:
    if encoding == "zstd":
        return importlib.import_module(ZSTD_MODULE).ZstdDecompressor()
    if encoding == "br":
        return _Brotli()
    if encoding == "gzip":
        return zlib.decompressobj(16 + zlib.MAX_WBITS)
    has_header = first_byte & 0xF == zlib.DEFLATED  # some servers leave zlib's out
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


class _Brotli:
    """Brotli's decompressor, with the methods of zlib's."""

    unused_data = b""

    def __init__(self) -> None:
        try:
            self._stream = importlib.import_module("brotli").Decompressor()
        except ImportError:
            raise Failure('its Content-Encoding is br: pip install "brotli>=1.2"') from None

    @property
    def eof(self) -> bool:
        return bool(self._stream.is_finished())

    def decompress(self, data: bytes, most: int) -> bytes:
        return bytes(self._stream.process(data, output_buffer_limit=most))
