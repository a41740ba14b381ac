"""zlib streams as a file, as the `gzip` module offers for its own. TFRecords may be stored so."""

import io
import re
import zlib
from typing import IO, Any

from aioloader.storage.contents import Compression

# Two bytes are too few to tell it from plain data, so a format must also look inside.
ZLIB = Compression("zlib", re.compile(rb"[\x18\x28\x38\x48\x58\x68\x78]"), __name__)

_CHUNK_BYTES = 128 * 1024


class _Inflating(io.RawIOBase):
    def __init__(self, stored: IO[bytes]) -> None:
        self._stored, self._stream = stored, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            stream = self._stream
            left = stream.unused_data if stream.eof else stream.unconsumed_tail
            data = left or self._stored.read(_CHUNK_BYTES)
            if stream.eof:
                if not data:
                    return 0
                stream = self._stream = zlib.decompressobj()
            if piece := stream.decompress(data, len(buffer)):
                buffer[: len(piece)] = piece
                return len(piece)
            if not (data or stream.eof):
                raise EOFError


def open(stored: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Inflating(stored))
