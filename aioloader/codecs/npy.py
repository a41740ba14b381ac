"""The header of a `.npy` file, and small arrays. Nothing is ever unpickled."""

import io
import math
import tokenize
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from aioloader.sample import Array

HEADER_BYTES = 64 * 1024


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    offset: int

    @property
    def size(self) -> int:
        """Of the whole file."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def over(self, data: Any) -> Array:
        return np.ndarray(
            self.shape, self.dtype, data, self.offset, order="F" if self.fortran else "C"
        )


def read_header(head: bytes, size: int) -> Header:
    """Any failure is a `ValueError`. `size` is that of the whole file."""
    file = io.BytesIO(head)
    try:
        major, _ = npy.read_magic(file)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        header = Header(*read(file, HEADER_BYTES), file.tell())
    except (ValueError, SyntaxError, TypeError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(
            f"its header, at byte 0, is cut short or is not NumPy's: {error}"
        ) from None
    if major == 3 and (fields := header.dtype.names):  # it differs from 2 by names in UTF-8
        header.dtype.names = tuple(name.encode("latin-1").decode() for name in fields)
    if header.dtype.hasobject:
        raise ValueError("it holds Python objects, which only pickle reads, and that can run code")
    if size < header.size or min(header.shape, default=0) < 0:
        raise ValueError(f"it is truncated: cut short at byte {size} of {header.size}")
    if size > header.size:
        raise ValueError(f"more follows its array, from byte {header.size} on")
    return header


def decode_npy(data: bytes) -> Array:
    stored = read_header(data[: 2 * HEADER_BYTES], len(data)).over(data)
    return np.array(stored, stored.dtype.newbyteorder("="), order="C")


def encode_npy(array: Array) -> bytes:
    file = io.BytesIO()
    npy.write_array(file, array, allow_pickle=False)
    return file.getvalue()
