"""Where a file's tokens start and how wide they are, as far as the file or its index says."""

import os
import re
import struct
from typing import Any

import numpy as np

from aioloader.codecs.npy import Header
from aioloader.errors import ColumnError, FormatError, SourceNotFoundError, StorageError
from aioloader.storage import locations
from aioloader.storage.files import File, Files
from aioloader.storage.transport import InterruptedTransfer

# llm.c: 256 int32, which begin with a magic number, a version and the count of tokens.
_LLM_C = struct.Struct("<3i")
_LLM_C_BYTES = 1024
_LLM_C_DTYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}

# Megatron and fairseq: magic, version, dtype, sequences. Megatron then counts its documents.
_INDEX = struct.Struct("<9sQBQ")
_INDEX_MAGIC = b"MMIDIDX\0\0"
# 6 and 7 are floats, of widths on which the forks disagree.
_INDEX_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def declared_layout(file: File, files: Files) -> tuple[Header, str] | None:
    """What llm.c's header or Megatron's index says of the file, and which of them says it."""
    if len(file.head) >= _LLM_C.size:
        magic, version, count = _LLM_C.unpack_from(file.head)
        if any(magic == known for known, _ in _LLM_C_DTYPES):
            if (dtype := _LLM_C_DTYPES.get((magic, version))) is None:
                raise FormatError(
                    f"{file.name} has llm.c's header, in the unknown version {version}. Pass "
                    f"offset={_LLM_C_BYTES} and its dtype="
                )
            return Header((count,), False, np.dtype(dtype), _LLM_C_BYTES), "its header"
    index = _index_beside(file, files)
    return None if index is None else (_read_index(index), index.name)


def _index_beside(file: File, files: Files) -> File | None:
    ending = r"\.bin(?=\?|$)" if file.remote else r"\.bin$"
    location, found = re.subn(ending, ".idx", file.location, count=1)
    if not found or not (locations.is_remote(location) or os.path.isfile(location)):
        return None
    try:
        index = files.open(location, _INDEX.size + 8)
    except StorageError as error:
        # To one who may not list a bucket, a missing key is "forbidden".
        absent = isinstance(error, SourceNotFoundError) or file.remote
        if absent and not isinstance(error, InterruptedTransfer):
            return None
        raise
    return index if index.head.startswith(_INDEX_MAGIC) else None


def _read_index(index: File) -> Header:
    damaged = FormatError(f"{index.name} is truncated or damaged. Pass offset=0 to go without it")
    if index.size < _INDEX.size:
        raise damaged
    _, _, code, count = _INDEX.unpack_from(index.head)
    if code not in _INDEX_DTYPES:
        raise FormatError(f"{index.name} has the dtype code {code}, which is not one of integers")
    dtype: np.dtype[Any] = np.dtype(_INDEX_DTYPES[code])
    # Each sequence has an int32 length, and after all those an int64 offset in bytes.
    lengths = _INDEX.size + (0 if index.size == _INDEX.size + 12 * count else 8)
    if index.size < (end := lengths + 12 * count):
        raise damaged
    if not count:
        return Header((0,), False, dtype, 0)
    spans = [(lengths + 4 * count - 4, lengths + 4 * count), (end - 8, end)]
    length, start = (int.from_bytes(data, "little") for data in index.read_many(spans))
    return Header((start // dtype.itemsize + length,), False, dtype, 0)


def raw_layout(file: File, dtype: np.dtype[Any] | None, offset: int) -> Header:
    """For a file that says nothing of itself."""
    if dtype is None:
        raise ColumnError(
            f'{file.name} does not say how wide its tokens are. Pass dtype="uint16" or "uint32"'
        )
    if file.size < offset or (file.size - offset) % dtype.itemsize:
        raise FormatError(
            f"{file.name} is truncated, or its dtype is not {dtype}: it is cut short within a "
            f"token, at byte {file.size}"
        )
    return Header(((file.size - offset) // dtype.itemsize,), False, dtype, offset)
