"""Arrays on disk: `.npy` files, and tokens. Local ones are memory-mapped."""

import math
import mmap
import re
import threading
from collections.abc import Callable
from typing import Any, Unpack

import cachetools
import numpy as np
from numpy.typing import DTypeLike

from aioloader import arguments
from aioloader.codecs.npy import Header, read_header
from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.shared import sources
from aioloader.formats.shared.columns import Objects, Table, Values
from aioloader.formats.shared.dataset import FileOptions, FormatDataset, Source, TableOptions
from aioloader.formats.shared.empty import refuse_empty
from aioloader.formats.shared.part import Part, Picked, even_edges
from aioloader.formats.shared.projection import Choice
from aioloader.formats.shared.saved_options import snapshot
from aioloader.formats.token_files import declared_layout, raw_layout
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices
from aioloader.storage import contents, local
from aioloader.storage.files import File

_MOST_MAPS = 64  # each holds a descriptor
_NPY_MAGIC = b"\x93NUMPY"
_HEAD_BYTES = 4096


class NpyDataset(FormatDataset):
    """Samples are `{"features": row}` or, from a structured array, have a field for each of its."""

    _format = "NumPy"
    _endings = re.compile(r"\.npy$")
    _head_bytes = _HEAD_BYTES

    def __init__(self, source: Source, **options: Unpack[TableOptions]) -> None:
        super().__init__(source, **options)
        self._maps = _Maps()

    def _open_part(self, file: File, first: Any) -> Part:
        header = _read_npy_header(file)
        if not header.shape:
            raise FormatError(f"{file.name} holds a single value, so it has no rows to be samples")
        names = header.dtype.names or ["features"]
        choice = self._projection.bind(names, file.name, first and first.choice)
        return _ArrayPart(file, header, choice, self._maps, _split_fields)


class TokenDataset(FormatDataset):
    """Samples are `{"input_ids"}`: int64 runs of `sequence_length` tokens, which don't overlap.

    What is left at the end of each file is dropped. NumPy's header, llm.c's header or Megatron's
    `.idx` gives the dtype, and any other file needs `dtype`. With `offset`, a file that isn't
    NumPy's is plain tokens from that byte on.
    """

    _format = "token"
    _endings = re.compile(r"\.(bin|npy|tokens|tok)$")
    _head_bytes = _HEAD_BYTES
    _tabular = False

    def __init__(
        self,
        path: Source,
        sequence_length: int,
        dtype: DTypeLike | None = None,
        *,
        offset: int | None = None,
        allow_empty: bool = False,
        **options: Unpack[FileOptions],
    ) -> None:
        super().__init__(path, **options)
        self._saved_options |= snapshot(
            sequence_length=sequence_length, dtype=dtype, offset=offset, allow_empty=allow_empty
        )
        self.sequence_length = arguments.integer("sequence_length", sequence_length, minimum=1)
        self._dtype = None if dtype is None else np.dtype(dtype)
        if self._dtype is not None and self._dtype.kind not in "iu":
            raise ValueError(f"dtype must be one of integers, such as uint16, not {self._dtype}")
        self._offset = None if offset is None else arguments.integer("offset", offset, minimum=0)
        self._allow_empty = arguments.flag("allow_empty", allow_empty)
        self._maps = _Maps()

    def _open_part(self, file: File, first: Any) -> Part:
        header, length = self._layout_of(file), self.sequence_length
        rows = header._replace(shape=(math.prod(header.shape) // length, length), fortran=False)
        choice = self._projection.bind(["input_ids"], file.name)
        return _ArrayPart(file, rows, choice, self._maps, _widen_tokens)

    def _layout_of(self, file: File) -> Header:
        dtype = self._dtype
        if not self._allow_empty:
            refuse_empty(file)
        if _is_npy(file, dtype):
            header, by = _read_npy_header(file), "its header"
            if header.dtype.kind not in "iu" or (header.fortran and len(header.shape) > 1):
                raise FormatError(f"{file.name} must hold integers in C order, not {header.dtype}")
        elif contents.SUFFIX.search(file.name):
            raise FormatError(f"{file.name} is compressed, so it can't be mapped: unpack it")
        elif not file.size:
            return raw_layout(file, np.dtype("u1"), 0)
        elif self._offset is None and (declared := declared_layout(file, self._files)):
            header, by = declared
        else:
            return raw_layout(file, dtype, self._offset or 0)
        if dtype is not None and dtype.name != header.dtype.name:
            raise ColumnError(
                f"{file.name} holds {header.dtype}, and dtype is {dtype}. Leave out dtype=, since "
                f"{by} gives it"
            )
        if header.size != file.size:
            fault = "is truncated" if file.size < header.size else "is too long"
            raise FormatError(
                f"{file.name} {fault}: it ends at byte {file.size}, and by {by} at {header.size}. "
                "To read it as plain tokens, pass offset= and dtype="
            )
        return header


def _is_npy(file: File, dtype: np.dtype[Any] | None) -> bool:
    """Some tools, such as Dolma, give the name `.npy` to plain tokens."""
    if file.head and _NPY_MAGIC.startswith(file.head[: len(_NPY_MAGIC)]):
        return len(file.head) >= len(_NPY_MAGIC) or file.name.endswith(".npy")
    packed = contents.compression_of(file.head) or file.head.startswith(b"PK\3\4")
    return sources.name_of(file.location).endswith(".npy") and bool(dtype is None or packed)


def _read_npy_header(file: File) -> Header:
    if compression := contents.compression_of(file.head):
        raise FormatError(
            f"{file.name} is {compression.name} data, so it can't be mapped: unpack it"
        )
    length = int.from_bytes(file.head[8 : 10 if file.head[6:7] == b"\1" else 12], "little")
    try:
        return read_header(file.read(0, 12 + min(length, 2**17)), file.size)
    except ValueError as error:
        advice = ". If it is plain tokens, pass sequence_length= and dtype="
        plain = not _NPY_MAGIC.startswith(file.head[: len(_NPY_MAGIC)])
        raise FormatError(f"{file.name}: {error}{advice * plain}") from None


def _split_fields(rows: Array, problems: dict[int, str]) -> dict[str, Array]:
    return (
        {name: rows[name] for name in rows.dtype.names} if rows.dtype.names else {"features": rows}
    )


def _widen_tokens(rows: Array, problems: dict[int, str]) -> dict[str, Array]:
    tokens = rows.astype(np.int64)
    if rows.dtype.kind == "i" or rows.dtype.itemsize == 8:
        for row in np.flatnonzero(tokens.min(axis=1) < 0).tolist():
            wrong = rows[row, tokens[row].argmin()]
            problems[row] = f"it holds the token {wrong}, so {rows.dtype} is hardly its dtype"
    return {"input_ids": tokens}


class _Maps:
    """The memory maps of the files that were read last."""

    def __init__(self) -> None:
        self._maps = cachetools.LRUCache[File, mmap.mmap](_MOST_MAPS)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Maps, ()

    def of(self, file: File) -> mmap.mmap:
        file.check_unchanged()  # touching a page that was cut off would kill the process
        with self._lock:
            if (mapped := self._maps.get(file)) is None:
                with local.translated("map", file.location), open(file.location, "rb") as opened:
                    mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                self._maps[file] = mapped
            return mapped


class _ArrayPart(Part):
    choice: Choice

    def __init__(
        self,
        file: File,
        header: Header,
        choice: Choice,
        maps: _Maps,
        split: Callable[[Array, dict[int, str]], dict[str, Array]],
    ) -> None:
        super().__init__(file)
        self.choice, self._header, self._maps, self._split = choice, header, maps, split
        count, self._row_bytes = (
            header.shape[0],
            math.prod(header.shape[1:]) * header.dtype.itemsize,
        )
        self.nbytes = count * self._row_bytes
        # In Fortran order a row is spread over the whole file.
        whole = header.fortran and file.remote
        self.edges = even_edges(count, self._row_bytes, max(1, count) if whole else 1)
        self.direct = None if file.remote else Picked(self.pick)

    def reading(self) -> object:
        return self.choice, self._header  # which Megatron keeps in another file

    def block(self, number: int) -> Rows:
        header, (first, end) = self._header, self.edges[number : number + 2].tolist()
        if header.fortran and not self.file.remote:
            return self.pick(np.arange(first, end), np.empty)
        start = header.offset + first * self._row_bytes
        data = self.file.read(start, start + (end - first) * self._row_bytes)
        rows = header._replace(shape=(end - first, *header.shape[1:]), offset=0).over(data)
        return self._table(rows, np.arange(first, end))

    def pick(self, rows: Indices, allocate: Allocate) -> Table:
        taken = Values(self._header.over(self._maps.of(self.file))).take(rows, allocate)
        return self._table(np.asarray(taken), rows)

    def _table(self, values: Array, rows: Indices) -> Table:
        problems: dict[int, str] = {}
        columns = {
            name: Objects(part.tolist()) if part.dtype.kind in "SU" else Values(part)
            for name, part in self._split(values, problems).items()
        }
        errors = {
            row: FormatError(f"{self.where(rows[row])}: {text}") for row, text in problems.items()
        }
        return self.choice.table(columns, len(rows), lambda row: self.where(rows[row]), errors)
