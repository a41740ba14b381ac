"""Some rows of an uncompressed record batch, so that a large one is never in memory whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aioloader.storage.files import File, Range


def stored_as(kind: Any) -> Any:
    """An extension type's storage, or else the type itself."""
    return getattr(kind, "storage_type", kind)


def children(kind: Any) -> list[Any]:
    kind = stored_as(kind)
    return [kind.field(place).type for place in range(kind.num_fields)]


def _offset_bytes(kind: Any) -> int:
    """0 for a type without offsets."""
    from pyarrow import types

    if types.is_string(kind) or types.is_binary(kind) or types.is_list(kind):
        return 4
    large = types.is_large_string(kind) or types.is_large_binary(kind) or types.is_large_list(kind)
    return 8 if large else 0


def can_slice(kind: Any) -> bool:
    from pyarrow import types

    kind = stored_as(kind)
    nested = types.is_struct(kind) or types.is_fixed_size_list(kind) or _offset_bytes(kind)
    fixed = types.is_fixed_size_binary(kind) or types.is_decimal(kind) or types.is_primitive(kind)
    return all(map(can_slice, children(kind))) if nested else bool(fixed)


class ColumnSlicer:
    """Reads one column once. `nodes` are its arrays' lengths and null counts, depth first."""

    def __init__(
        self, file: File, body: int, nodes: Iterator[tuple[int, int]], buffers: Iterator[Range]
    ) -> None:
        self._file, self._body, self._nodes, self._buffers = file, body, nodes, buffers

    def _next_buffer(self, start: int, stop: int) -> bytes:
        low, high = next(self._buffers)
        if not 0 <= start <= stop <= high - low:
            raise ValueError("a column points outside its buffer")
        return self._file.read(self._body + low + start, self._body + low + stop)

    def read(self, kind: Any, first: int, end: int) -> Any:
        """The array is not yet validated."""
        import pyarrow as pa

        if (storage := stored_as(kind)) is not kind:
            return pa.ExtensionArray.from_storage(kind, self.read(storage, first, end))
        length, nulls = next(self._nodes)
        if not 0 <= first <= end <= length:
            raise ValueError("a column points outside its values")
        start = first - first % 8  # where a byte of a bitmap starts
        parts: list[Any] = [self._next_buffer(*((start // 8, -(-end // 8)) if nulls else (0, 0)))]
        inner = start, end
        if width := _offset_bytes(kind):
            data = self._next_buffer(start * width, (end + 1) * width if length else 0)
            offsets = np.frombuffer(data or bytes(width), f"<i{width}")
            inner = int(offsets[0]), int(offsets[-1])
            parts.append(offsets - offsets[0])
            if not kind.num_fields:
                parts.append(self._next_buffer(*inner))
        elif pa.types.is_fixed_size_list(kind):
            inner = start * kind.list_size, end * kind.list_size
        elif not pa.types.is_struct(kind):
            bits = kind.bit_width
            parts.append(self._next_buffer(start * bits // 8, -(-end * bits // 8)))
        buffers = [pa.py_buffer(parts[0]) if nulls else None, *map(pa.py_buffer, parts[1:])]
        inside = [self.read(child, *inner) for child in children(kind)]
        array = pa.Array.from_buffers(kind, end - start, buffers, children=inside or None)
        return array.slice(first - start)
