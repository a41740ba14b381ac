"""The few fields of Arrow's metadata that say where things lie, which pyarrow doesn't show.

The metadata is FlatBuffers, and a field's slot is its place in Message.fbs, File.fbs or Schema.fbs.
Damage raises `ValueError` or `struct.error`.
"""

import struct
from typing import NamedTuple

from aioloader.storage.files import Range

SCHEMA, DICTIONARY, BATCH = 1, 2, 3
CONTINUATION = b"\xff" * 4


class _Table:
    def __init__(self, data: bytes | memoryview, pointer: int) -> None:
        self._data = data
        self.at: int = pointer + struct.unpack_from("<I", data, pointer)[0]
        slots = self.at - struct.unpack_from("<i", data, self.at)[0]
        if slots < 0:
            raise ValueError("its metadata points outside itself")
        count = min(7, struct.unpack_from("<H", data, slots)[0] // 2)
        self._slots = struct.unpack_from(f"<{count}H", data, slots)[2:] + (0,) * 5

    def number(self, slot: int, code: str) -> int:
        offset = self._slots[slot]
        return struct.unpack_from(code, self._data, self.at + offset)[0] if offset else 0

    def has(self, slot: int) -> bool:
        return bool(self._slots[slot])

    def table(self, slot: int) -> "_Table":
        if not self.has(slot):
            raise ValueError("a part of its metadata is missing")
        return _Table(self._data, self.at + self._slots[slot])

    def longs(self, slot: int, each: int) -> tuple[int, ...]:
        """A vector whose items are `each` int64, flattened."""
        if not self.has(slot):
            return ()
        start = self.at + self._slots[slot] + self.number(slot, "<I")
        count = struct.unpack_from("<I", self._data, start)[0]
        return struct.unpack_from(f"<{count * each}q", self._data, start + 4)


def prefix_of(start: bytes | memoryview) -> tuple[int, int]:
    """The sizes of a message's prefix and its metadata. Before 0.15 there was no continuation."""
    prefix = 8 if start[:4] == CONTINUATION else 4
    return prefix, struct.unpack_from("<I", start, prefix - 4)[0]


class Header:
    """A message without its body."""

    def __init__(self, data: bytes | memoryview) -> None:
        prefix, length = prefix_of(data)
        message = _Table(data[prefix : prefix + length], 0)
        self.size, self.body_size = prefix + length, message.number(3, "<q")
        self.kind, self._content = message.number(1, "<B"), message.table(2)
        # Arrow 0.17 named its compression among the message's custom metadata.
        self._old_compression = message.has(4) and b"experimental_compression" in bytes(data)
        if self.body_size < 0:
            raise ValueError("a message has a negative size")

    @property
    def big_endian(self) -> bool:
        """Of a schema."""
        return bool(self._content.number(0, "<h"))

    @property
    def dictionary(self) -> tuple[int, bool]:
        """A dictionary's id, and whether it adds to the one before."""
        return self._content.number(0, "<q"), bool(self._content.number(2, "<B"))

    def body(self) -> "Body":
        """Of a record batch or a dictionary."""
        if self.kind not in (BATCH, DICTIONARY):
            raise ValueError("a message is neither a record batch nor a dictionary")
        batch = self._content if self.kind == BATCH else self._content.table(1)
        rows, nodes, spans = batch.number(0, "<q"), batch.longs(1, 2), batch.longs(2, 2)
        buffers = [(at, at + size) for at, size in zip(spans[::2], spans[1::2], strict=True)]
        if min(rows, 0, *spans) < 0 or any(stop > self.body_size for _, stop in buffers):
            raise ValueError("a buffer lies outside its record batch")
        if nodes and nodes[0] != rows:
            raise ValueError(f"a record batch of {rows} rows has a column of {nodes[0]}")
        compressed = batch.has(3) or self._old_compression
        return Body(rows, nodes[::2], nodes[1::2], buffers, compressed, batch.longs(4, 1))


class Body(NamedTuple):
    """How a record batch is laid out. Its arrays and buffers are listed depth first."""

    rows: int
    lengths: tuple[int, ...]
    null_counts: tuple[int, ...]
    buffers: list[Range]
    compressed: bool
    variadic_counts: tuple[int, ...]
    """How many buffers of data each array of string views has."""


def read_footer(data: bytes) -> tuple[bytes, list[Range]]:
    """The schema as a message, and where the headers of the dictionaries and batches are."""
    footer = _Table(data, 0)
    blocks = footer.longs(2, 3) + footer.longs(3, 3)
    # The size is an int32 and padding.
    headers = [(at, at + n % 2**32) for at, n in zip(blocks[::3], blocks[1::3], strict=True)]
    # A Message that points into the footer. pyarrow would give the dictionaries new ids.
    slots = struct.pack("<5H2x", 10, 12, 8, 10, 4)
    table = struct.pack("<iIhB5x", 12, 12 + footer.table(1).at, footer.number(0, "<h"), SCHEMA)
    message = struct.pack("<I", 16) + slots + table + data + bytes(-len(data) % 8)
    return CONTINUATION + struct.pack("<I", len(message)) + message, headers
