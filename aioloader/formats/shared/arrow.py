"""Arrow arrays as columns."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.shared.columns import Chosen, Column, Values
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Indices

_FEW = 4
_FEWEST_BYTES = 8 * 1024  # of text. Below this, a call costs more than it saves
_LARGEST_BLOCK = 2**30


@functools.cache
def installed_arrow() -> Any:
    """With its readers of text, or None."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.csv
        import pyarrow.json
    except ImportError:
        return None
    return pyarrow


def arrow_if_worth_it(text_bytes: int) -> Any:
    """None unless it is installed, and would be the faster reader for so much."""
    return installed_arrow() if _FEWEST_BYTES <= text_bytes < _LARGEST_BLOCK else None


def owned_by_arrow(lines: bytes | memoryview) -> Any:
    """A copy that ends in a line feed. Arrow's own threads read it, and must not need the GIL to
    let go of it at exit."""
    buffer = installed_arrow().allocate_buffer(len(lines) + 1)
    copy = np.frombuffer(buffer, np.uint8)
    copy[:-1], copy[-1] = np.frombuffer(lines, np.uint8), ord("\n")
    return buffer


def as_column(
    array: Any, where: str, finish: Callable[[Any], Any] | None = None, nan: bool = True
) -> Column:
    """Numbers become NumPy's, and all else waits to become Python's. `finish` changes each.

    With `nan`, a null among floats becomes NaN, so that a batch that holds one is still an array.
    """
    import pyarrow as pa

    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        # As polars writes categories. Arrow can't look up words in a string view.
        array = array.cast(pa.dictionary(array.type.index_type, pa.large_string()))
    if array.num_chunks != 1:
        try:
            array = array.combine_chunks()
        except pa.ArrowException:  # over 2 GiB of strings
            return _Lazy(array, where, finish)
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(array.type) and _is_number(array.type.value_type):
        array = array.dictionary_decode()
    array = _with_nans(array) if nan else array
    return _numbers(array, nan) or _Lazy(array, where, finish)


def _with_nans(array: Any) -> Any:
    """Floats, also those in structs, with NaN for each null."""
    import pyarrow as pa

    if pa.types.is_floating(array.type) and array.null_count:
        return pa.array(array.to_numpy(zero_copy_only=False), array.type)
    if pa.types.is_struct(array.type) and array.type.num_fields:
        parts = [_with_nans(array.field(place)) for place in range(array.type.num_fields)]
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(parts, fields=list(array.type), mask=nulls)
    return array


def _numbers(array: Any, nan: bool) -> Values | None:
    """None unless it holds numbers, or arrays of them that have one shape."""
    import pyarrow as pa

    tensor = array.type if isinstance(array.type, pa.FixedShapeTensorType) else None
    flat, shape = array.storage if tensor else array, [len(array)]
    while pa.types.is_fixed_size_list(flat.type):  # `flatten` would leave out the null rows
        size = flat.type.list_size
        flat, shape = flat.values.slice(flat.offset * size, len(flat) * size), [*shape, size]
    if not _is_number(flat.type):
        return None
    nan = nan and pa.types.is_floating(flat.type)
    if flat.null_count and not nan:
        if _has_inner_nulls(array.storage if tensor else array):
            return None
        # With its nulls, Arrow would turn integers into floats.
        buffers = [None, flat.buffers()[1]]
        flat = pa.Array.from_buffers(flat.type, len(flat), buffers, offset=flat.offset)
    values = flat.to_numpy(zero_copy_only=False)
    values = values.reshape([len(array), *tensor.shape] if tensor else shape)
    if order := tensor and tensor.permutation:
        values = values.transpose(0, *np.add(order, 1))
    if not array.null_count:
        return Values(values)
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return Values.with_nans(values, missing) if nan else Values(values, missing)


def _has_inner_nulls(array: Any) -> bool:
    while hasattr(array.type, "list_size"):
        if (array := array.flatten()).null_count:
            return True
    return False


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
            values = _listed(array[rows]) if isinstance(rows, slice) else _picked(array, rows)
            return values if self.finish is None else list(map(self.finish, values))
        except (ValueError, OverflowError) as error:
            raise FormatError(f"{self.where} holds a value that can't be read: {error}") from None


def _picked(array: Any, rows: Indices) -> list[Any]:
    if len(rows) > _FEW and hasattr(array, "buffers"):
        with contextlib.suppress(NotImplementedError):  # Arrow can't `take` from a string view
            return _listed(array.take(rows))
    return [_listed(array[row : row + 1])[0] for row in rows.tolist()]


def _listed(array: Any) -> list[Any]:
    if hasattr(array, "dictionary_decode"):
        words = array.dictionary
        if _is_text(words.type) and len(words) < len(array):
            with contextlib.suppress(ValueError):  # a word that isn't UTF-8 fails only its rows
                shared = np.array([*words.to_pylist(), None], object)
                places = array.indices.cast("int64").fill_null(len(words)).to_numpy()
                return list(shared[places].tolist())
        array = array.dictionary_decode()
    try:
        return list(array.to_pylist())
    except (OverflowError, ValueError):
        return list(map(_value, array))


def _is_text(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_string(kind) or types.is_large_string(kind))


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
