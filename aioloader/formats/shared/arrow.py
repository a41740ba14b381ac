"""Arrow arrays as columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.shared.columns import Chosen, Column, Values
from aioloader.runtime.buffers import Allocate

_FEW = 4


def as_column(array: Any, where: str, finish: Callable[[Any], Any] | None = None) -> Column:
    """Numbers become NumPy's, and all else waits to become Python's. `finish` changes each."""
    import pyarrow as pa

    if array.num_chunks != 1:
        try:
            array = array.combine_chunks()
        except pa.ArrowException:  # over 2 GiB of strings
            return _Lazy(array, where, finish)
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(array.type) and _is_number(array.type.value_type):
        array = array.dictionary_decode()
    tensor = array.type if isinstance(array.type, pa.FixedShapeTensorType) else None
    flat, shape = array.storage if tensor else array, [len(array)]
    while pa.types.is_fixed_size_list(flat.type) and not flat.null_count:
        flat, shape = flat.flatten(), [*shape, flat.type.list_size]
    if not _is_number(flat.type) or (flat.null_count and flat is not array):
        return _Lazy(array, where, finish)
    if not flat.null_count:
        values = flat.to_numpy(zero_copy_only=False)
        values = values.reshape([len(array), *tensor.shape] if tensor else shape)
        order = tensor and tensor.permutation
        return Values(values.transpose(0, *np.add(order, 1)) if order else values)
    # With its nulls, Arrow would turn integers into floats.
    bare = pa.Array.from_buffers(
        flat.type, len(flat), [None, flat.buffers()[1]], offset=flat.offset
    )
    return Values(
        bare.to_numpy(zero_copy_only=False), flat.is_null().to_numpy(zero_copy_only=False)
    )


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


class _Lazy(NamedTuple):
    array: Any
    where: str
    finish: Callable[[Any], Any] | None

    @property
    def nbytes(self) -> int:
        return int(self.array.get_total_buffer_size())

    def take(self, rows: Chosen, allocate: Allocate) -> list[Any]:
        array = self.array
        try:
            if isinstance(rows, slice):
                values = _listed(array[rows])
            elif len(rows) <= _FEW or not hasattr(array, "buffers"):
                values = [_listed(array[row : row + 1])[0] for row in rows.tolist()]
            else:
                values = _listed(array.take(rows))
            return values if self.finish is None else list(map(self.finish, values))
        except (ValueError, OverflowError) as error:
            raise FormatError(f"{self.where} holds a value that can't be read: {error}") from None


def _listed(array: Any) -> list[Any]:
    if hasattr(array, "dictionary_decode"):
        array = array.dictionary_decode()
    try:
        return list(array.to_pylist())
    except (OverflowError, ValueError):
        return list(map(_value, array))


def _value(scalar: Any) -> Any:
    """Times that `datetime` can't hold are NumPy's."""
    import pyarrow as pa

    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        if isinstance(scalar, pa.TimestampScalar):
            return np.datetime64(scalar.value, scalar.type.unit)
        if isinstance(scalar, pa.Date32Scalar):
            return np.datetime64(scalar.value, "D")
        if isinstance(scalar, pa.DurationScalar | pa.Time64Scalar):
            return np.timedelta64(scalar.value, scalar.type.unit)
        if isinstance(scalar, pa.StructScalar):
            return {name: _value(part) for name, part in scalar.items()}
        if isinstance(scalar, pa.ListScalar):
            return list(map(_value, scalar.values))
        raise
