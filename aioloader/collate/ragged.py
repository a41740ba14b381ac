"""Arrays that differ in shape, and writing them into one."""

import math
from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from aioloader.codecs import native
from aioloader.collate.default import Collator, MismatchError, as_array, require_one_dtype
from aioloader.collate.pictures import Unscaled
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, is_array_like

_SMALL_BYTES = 128 * 1024


def stack_padded(
    name: Hashable,
    arrays: Sequence[Any],
    shape: list[int],
    axis: int,
    fill: float,
    allocate: Allocate,
) -> Array:
    """The field `name`, each array grown to `shape`. They differ mostly along `axis`."""
    dtype = arrays[0].dtype
    is_small = math.prod(shape) * dtype.itemsize <= _SMALL_BYTES
    is_small = is_small and Unscaled not in map(type, arrays)
    filler = np.empty(shape if is_small else (), dtype)
    try:
        filler.fill(fill)
    except OverflowError:
        raise ValueError(f'field "{name}" is {dtype}, too narrow for the padding {fill}') from None
    if is_small and (joined := _joined_as_bytes(arrays, filler, axis)) is not None:
        return joined
    padded = allocate((len(arrays), *shape), dtype)
    _fill_rows(padded, arrays, filler.flat[0] if filler.size else 0)
    return padded


def _fill_rows(padded: Array, arrays: Sequence[Any], fill: Any) -> None:
    """Each element is written once."""
    jobs = []
    for row, array in zip(padded, arrays, strict=True):
        own = tuple(map(slice, array.shape))
        for axis, size in enumerate(array.shape):
            if size < row.shape[axis]:
                row[(*own[:axis], slice(size, None))] = fill
        if type(array) is Unscaled:
            jobs.append(array.job(row[own]))
        else:
            row[own] = array
    native.run(jobs)


def sizes_of(name: Hashable, arrays: Sequence[Any], axis: int) -> Array:
    require_one_dtype(arrays, (name,))
    for place, array in enumerate(arrays):
        if array.ndim != arrays[0].ndim:
            raise MismatchError(f'field "{name}" has shape', (arrays[0].shape, array.shape), place)
    if not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise ValueError(f'field "{name}" has no axis {axis}: its shape is {arrays[0].shape}')
    return np.array([array.shape for array in arrays], np.int64)


def _joined_as_bytes(arrays: Sequence[Array], filler: Array, axis: int) -> Array | None:
    """For small arrays whose padding follows them in memory. NumPy would give up the GIL for each
    of them, which costs more than the copy."""
    if filler.dtype.kind not in "biuf" or not filler.nbytes:
        return None
    blank, pieces = filler.swapaxes(0, axis).copy(), list[Any]()
    for array in arrays:
        turned = array.swapaxes(0, axis)
        if turned.shape[1:] != blank.shape[1:] or not turned.flags.c_contiguous:
            return None
        pieces += turned, blank[len(turned) :]
    joined = np.frombuffer(bytearray().join(pieces), filler.dtype).reshape(-1, *blank.shape)
    return np.ascontiguousarray(joined.swapaxes(1, 1 + axis % filler.ndim))


def is_sequence(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0
    if isinstance(value, list):
        return all(isinstance(entry, Number) for entry in value)
    return is_array_like(value) and np.ndim(value) > 0


def as_arrays(values: Sequence[Any], of_objects: bool) -> list[Array]:
    """An image without objects often has `np.array([])`, which is float64, for its labels."""
    if all(isinstance(value, list) for value in values):
        entries = [entry for value in values for entry in value]
        joined = Collator().collate(entries) if entries else np.empty(0, np.int64)
        return np.split(joined, np.cumsum([len(value) for value in values])[:-1])
    arrays = [value if type(value) is np.ndarray else as_array(value) for value in values]
    return with_empties_alike(arrays) if of_objects or list in map(type, values) else arrays


def with_empties_alike(arrays: list[Array]) -> list[Array]:
    """What was written as [] has neither the dtype nor the other axes of the rest."""
    model = next((array for array in arrays if len(array)), None)
    return arrays if model is None else [array if len(array) else model[:0] for array in arrays]
