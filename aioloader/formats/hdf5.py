"""HDF5 files, whose datasets of equal length are the fields."""

import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, Unpack

import numpy as np

from aioloader import extras
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import Part, Picked, even_edges
from aioloader.formats.shared.projection import Choice, Projection
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices
from aioloader.storage.files import File, FileObject, Range

T = TypeVar("T")

MAGIC = b"\x89HDF\r\n\x1a\n"

_PAGE_BYTES = 16 * 1024
_MOST_PAGES_KEPT = 64
_GUESSED_OBJECT_BYTES = 256
_CAUSES = {
    "truncated": "is truncated",
    "unable to lock": "is locked by a program that is writing it",
    "already open": "is open for writing",
    "plugin": "needs a filter: import hdf5plugin first",
    "open directory": "needs a filter: import hdf5plugin first",
    "open file)": "links to a file that is missing",
    "external file": "links to a file that is missing",
}


class Hdf5Dataset(FormatDataset):
    """A sample has row i of each dataset, under its path. `columns` chooses among them."""

    _format = "HDF5"
    _endings = re.compile(r"\.(h5|hdf5|hdf|he5)$")

    def __init__(self, source: Source, **options: Unpack[TableOptions]) -> None:
        extras.check("h5py", "hdf5", "HDF5")
        super().__init__(source, **options)

    def _open_part(self, file: File, first: Any) -> Part:
        return _Hdf5Part(file, self._projection, first and first.choice)


class _Stored(NamedTuple):
    length: int
    row_bytes: int
    chunk_rows: int | None
    ragged: bool
    elsewhere: bool
    sources: list[str]


def _describe(root: Any, named: list[str]) -> dict[str, _Stored]:
    import h5py

    found = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            size = _GUESSED_OBJECT_BYTES if item.dtype.hasobject else item.dtype.itemsize
            found[name] = _Stored(
                len(item),
                math.prod(item.shape[1:]) * size,
                item.chunks and item.chunks[0],
                item.dtype.hasobject and not h5py.check_string_dtype(item.dtype),
                bool(item.external or item.is_virtual or item.file != root.file),
                [one.file_name for one in item.virtual_sources()] if item.is_virtual else [],
            )

    root.visititems(add)  # it follows no links, and visits an object under only one of its names
    linked = (name for name in root if isinstance(root.get(name, getlink=True), h5py.ExternalLink))
    for name in named or linked:
        if name not in found and isinstance(name, str) and name in root:
            add(name, root[name])
    return found


class _Hdf5Part(Part):
    """It opens the file for each read: h5py's handles don't survive a fork, and have one lock."""

    choice: Choice

    def __init__(self, file: File, projection: Projection, first: Choice | None) -> None:
        super().__init__(file)
        self._pages: dict[int, bytes] = {}
        found = self._with_file("its structure", lambda root: _describe(root, projection.named))
        if not found:
            raise FormatError(f"{file.name} has no dataset with rows")
        self.choice = projection.bind(list(found), file.name, first)
        stored = {name: found[name] for name in self.choice.needed}
        if len(lengths := {one.length for one in stored.values()}) > 1:
            listed = ", ".join(f'"{name}" has {one.length}' for name, one in stored.items())
            raise ColumnError(
                f"{file.name}: its datasets differ in length: {listed}. Choose some with columns="
            )
        if file.remote and (apart := [name for name, one in stored.items() if one.elsewhere]):
            raise ColumnError(f'{file.name} keeps "{apart[0]}" in another file: download them both')
        for source in (
            source for one in stored.values() for source in one.sources if source != "."
        ):
            beside = os.path.join(os.path.dirname(file.location), source)
            if not (os.path.exists(beside) or os.path.exists(source)):  # HDF5 would give zeros
                raise FormatError(
                    f"{file.name} has a virtual dataset whose source {source} is missing"
                )
        count, row_bytes = lengths.pop(), sum(one.row_bytes for one in stored.values())
        chunk_rows = max(stored.values(), key=lambda one: one.row_bytes).chunk_rows
        self.nbytes, self.edges = count * row_bytes, even_edges(count, row_bytes, chunk_rows or 1)
        self.columnar = not any(one.ragged for one in stored.values())
        if not (file.remote or any(one.chunk_rows for one in stored.values())):
            self.direct = Picked(self.pick)

    def block(self, number: int) -> Table:
        first, end = self.edges[number : number + 2].tolist()
        return self._table(np.arange(first, end), lambda dataset: dataset[first:end])

    def pick(self, rows: Indices, allocate: Allocate) -> Table:
        distinct, places = np.unique(rows, return_inverse=True)  # h5py takes no others
        first, end = int(distinct[0]), int(distinct[-1]) + 1
        chosen = slice(first, end) if end - first == len(distinct) else distinct
        return self._table(rows, lambda dataset: dataset[chosen][places])

    def _table(self, rows: Indices, read: Callable[[Any], Array]) -> Table:
        def read_all(root: Any) -> dict[str, Column]:
            return {
                name: _column(read(root[name]), root[name].dtype) for name in self.choice.needed
            }

        columns = self._with_file(f"rows {rows.min()} to {rows.max()}", read_all)
        return self.choice.table(columns, len(rows), lambda row: self.where(rows[row]))

    def _with_file(self, what: str, use: Callable[[Any], T]) -> T:
        """h5py holds its lock while it reads. If it waited for the network there, collecting any
        of its objects on the network's thread would deadlock. So it is stopped at bytes that
        aren't here yet, and started again once they are."""
        import h5py

        file = self.file
        remote = _Pages(file, self._pages) if file.remote else None
        if remote is None:
            file.check_unchanged()
        while True:
            try:
                with h5py.File(remote or file.location, "r") as root:
                    result = use(root)
                if remote is None or remote.lacking is None:
                    return result
            except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
                if remote is None or remote.lacking is None:
                    causes = (cause for sign, cause in _CAUSES.items() if sign in str(error))
                    cut = next(causes, "is damaged, or is no HDF5")
                    raise FormatError(
                        f"{file.name} {cut} ({file.size} bytes): can't read {what}: {error}"
                    ) from None
            remote.fetch()


def _column(values: Array, dtype: Any) -> Column:
    import h5py

    if h5py.check_string_dtype(dtype):
        return Objects(_texts(values.tolist()))
    return Objects(list(values)) if values.dtype.hasobject else Values(values)


def _texts(values: Any) -> Any:
    """Files declare ASCII whatever they hold. What isn't UTF-8 stays bytes."""
    if isinstance(values, list):
        return list(map(_texts, values))
    try:
        return values.decode()
    except UnicodeDecodeError:
        return values


class _Pages(FileObject):
    """A remote file for h5py, which fails at a read of what has not been fetched."""

    def __init__(self, file: File, kept: dict[int, bytes]) -> None:
        super().__init__(file)
        self._kept, self._pages, self._ahead = kept, dict(kept), 1
        self.lacking: Range | None = None

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._file.size)
        pages = range(start // _PAGE_BYTES, -(-stop // _PAGE_BYTES)) if start < stop else range(0)
        if absent := [page for page in pages if page not in self._pages]:
            self.lacking = self.lacking or (absent[0], absent[-1] + 1)
            raise OSError("not fetched yet")
        data = b"".join(self._pages[page] for page in pages)[start % _PAGE_BYTES :][
            : max(0, stop - start)
        ]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def fetch(self) -> None:
        """More each time that reading goes on where it stopped, as it does from chunk to chunk."""
        assert self.lacking is not None
        (first, end), self.lacking = self.lacking, None
        self._ahead = min(2 * self._ahead, 16) if first - 1 in self._pages else 1
        data = self._file.read(first * _PAGE_BYTES, max(end, first + self._ahead) * _PAGE_BYTES)
        for page, start in enumerate(range(0, len(data), _PAGE_BYTES), first):
            self._pages[page] = data[start : start + _PAGE_BYTES]
        if len(self._kept) < _MOST_PAGES_KEPT and end - first == 1:  # headers, which all reads need
            self._kept[first] = self._pages[first]
