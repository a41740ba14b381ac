"""Where a file's tokens start and how wide they are, as far as the file or its index says."""

import os
import re
import struct
from typing import Any

import numpy as np

from aioloader.codecs.npy import Header
from aioloader.errors import ColumnError, FormatError, SourceNotFoundError, StorageError
from aioloader.sample import Indices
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
INDEX_HEAD_BYTES = _INDEX.size + 8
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


def beside(file: File, ending: str, other: str) -> str | None:
    """Its location with the other ending. None unless it has the first."""
    pattern = rf"\.{ending}(?=\?|$)" if file.remote else rf"\.{ending}$"
    location, found = re.subn(pattern, f".{other}", file.location, count=1)
    return location if found else None


def _index_beside(file: File, files: Files) -> File | None:
    location = beside(file, "bin", "idx")
    if not location or not (locations.is_remote(location) or os.path.isfile(location)):
        return None
    try:
        index = files.open(location, INDEX_HEAD_BYTES)
    except StorageError as error:
        # To one who may not list a bucket, a missing key is "forbidden".
        absent = isinstance(error, SourceNotFoundError) or file.remote
        if absent and not isinstance(error, InterruptedTransfer):
            return None
        raise
    return index if index.head.startswith(_INDEX_MAGIC) else None


def _index_layout(index: File, damaged: FormatError) -> tuple[np.dtype[Any], int, int]:
    """The tokens' dtype, the count of sequences, and the byte at which their lengths start."""
    if index.size < _INDEX.size:
        raise damaged
    _, _, code, count = _INDEX.unpack_from(index.head)
    if code not in _INDEX_DTYPES:
        raise FormatError(f"{index.name} has the dtype code {code}, which is not one of integers")
    dtype: np.dtype[Any] = np.dtype(_INDEX_DTYPES[code])
    # Each sequence has an int32 length, and after all those an int64 offset in bytes.
    lengths = _INDEX.size + (0 if index.size == _INDEX.size + 12 * count else 8)
    if index.size < lengths + 12 * count:
        raise damaged
    return dtype, count, lengths


def _read_index(index: File) -> Header:
    damaged = FormatError(f"{index.name} is truncated or damaged. Pass offset=0 to go without it")
    dtype, count, lengths = _index_layout(index, damaged)
    end = lengths + 12 * count
    if not count:
        return Header((0,), False, dtype, 0)
    spans = [(lengths + 4 * count - 4, lengths + 4 * count), (end - 8, end)]
    length, start = (int.from_bytes(data, "little") for data in index.read_many(spans))
    return Header((start // dtype.itemsize + length,), False, dtype, 0)


def read_documents(index: File) -> tuple[np.dtype[Any], Indices]:
    """The tokens' dtype, and the byte at which each document starts, and the last ends."""
    if not _INDEX_MAGIC.startswith(index.head[: len(_INDEX_MAGIC)]):
        raise FormatError(f"{index.name} is not Megatron's index: byte 0 is not {_INDEX_MAGIC!r}")
    damaged = FormatError(f"{index.name} is truncated or damaged: its parts don't add up")
    dtype, count, at = _index_layout(index, damaged)
    if (version := _INDEX.unpack_from(index.head)[1]) != 1:
        raise FormatError(f"{index.name} is of version {version}, and only version 1 is read")
    lengths = np.frombuffer(index.read(at, at + 4 * count), "<i4")
    starts = np.zeros(count + 1, np.int64)
    np.cumsum(lengths, out=starts[1:], dtype=np.int64)
    starts *= dtype.itemsize
    end = at + 12 * count
    offsets = np.frombuffer(index.read(at + 4 * count, end), "<i8")
    if lengths.min(initial=0) < 0 or (offsets != starts[:-1]).any():
        raise damaged
    if at == _INDEX.size:  # fairseq's has no documents
        return dtype, starts
    size = 8 * int.from_bytes(index.head[_INDEX.size : at], "little")
    if index.size - end - size not in (0, count):  # a multimodal one adds a byte a sequence
        raise damaged
    firsts = np.frombuffer(index.read(end, end + size), "<i8")
    if len(firsts) < 2 and not firsts.any():  # its writer never ended a document
        return dtype, starts
    if firsts[0] or firsts[-1] != count or (firsts[1:] < firsts[:-1]).any():
        raise damaged
    return dtype, starts[firsts]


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
