"""HDF5 files, whose datasets of equal length are the fields."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, Unpack

import numpy as np

from aioloader import extras
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.hdf5_pages import Pages
from aioloader.formats.hdf5_virtual import fault_in_sources
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, ManifestOptions, Source
from aioloader.formats.shared.part import BLOCK_BYTES, Part, Picked, even_edges
from aioloader.formats.shared.projection import Choice, Projection
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices
from aioloader.storage.files import File

T = TypeVar("T")

MAGIC = b"\x89HDF\r\n\x1a\n"

_GUESSED_OBJECT_BYTES = 256
_SMALLEST_LIMIT = 512 * 1024**2  # however small `block_memory` is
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

    def __init__(self, source: Source, **options: Unpack[ManifestOptions]) -> None:
        extras.check("h5py", "hdf5", "HDF5")
        super().__init__(source, **options)

    def _open_part(self, file: File, first: Any) -> Part:
        limit = max(self._block_memory, _SMALLEST_LIMIT)
        return _Hdf5Part(file, self._projection, first and first.choice, limit)


class _Stored(NamedTuple):
    length: int
    shape: tuple[int, ...]
    row_bytes: int
    chunks: tuple[int, ...] | None
    chunk_bytes: int
    ragged: bool
    elsewhere: bool
    virtual: bool


def _describe(root: Any, named: list[str]) -> dict[str, _Stored]:
    import h5py

    found = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            size = _GUESSED_OBJECT_BYTES if item.dtype.hasobject else item.dtype.itemsize
            found[name] = _Stored(
                len(item),
                item.shape,
                math.prod(item.shape[1:]) * size,
                item.chunks,
                math.prod(item.chunks or [0]) * size,
                item.dtype.hasobject and not h5py.check_string_dtype(item.dtype),
                bool(item.external or item.is_virtual or item.file != root.file),
                item.is_virtual,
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

    def __init__(
        self, file: File, projection: Projection, first: Choice | None, limit: int
    ) -> None:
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
        self._elsewhere = any(one.elsewhere for one in stored.values())
        for name in (name for name, one in stored.items() if one.virtual):
            self._check_sources(name)
        count, row_bytes = lengths.pop(), sum(one.row_bytes for one in stored.values())
        _refuse_large_blocks(file.name, stored, limit)
        chunks = max(stored.values(), key=lambda one: one.row_bytes).chunks or (1,)
        self.nbytes, self.edges = count * row_bytes, even_edges(count, row_bytes, chunks[0])
        self.columnar = not any(one.ragged for one in stored.values())
        if not (file.remote or any(one.chunks for one in stored.values())):
            self.direct = Picked(self.pick)

    def reads_other_files(self) -> bool:
        return self._elsewhere

    def _check_sources(self, name: str) -> None:
        what = f'the sources of "{name}"'
        if fault := self._with_file(what, lambda root: fault_in_sources(root[name])):
            raise FormatError(f'{self.file.name} has a virtual dataset "{name}" {fault}')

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
        remote = Pages(file, self._pages) if file.remote else None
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


def _refuse_large_blocks(file: str, stored: dict[str, _Stored], limit: int) -> None:
    """A chunk is unpacked whole, so to read one row costs as much as all the rows of its chunks."""
    name, widest = max(stored.items(), key=lambda item: item[1].row_bytes)
    rows = min(widest.length, widest.chunks[0] if widest.chunks else 1)
    size = rows * sum(one.row_bytes for one in stored.values())
    needed = size * min(rows, 3)  # a loader holds several blocks: those it mixes, and the next
    if needed <= limit:
        name, widest = max(stored.items(), key=lambda item: item[1].chunk_bytes)
        size = needed = widest.chunk_bytes if rows else 0
    if needed <= limit:
        return
    shown, raised = f"{size / 2**20:,.0f} MiB", f'block_memory="{-(-needed // 2**20)}MiB"'
    if not widest.chunks or widest.chunks[0] == 1:
        raise FormatError(
            f'{file}: one row takes {shown}, most of it in "{name}". Store smaller rows, leave '
            f"that out by columns=, or pass {raised}"
        )
    chunks = (max(1, min(widest.length, BLOCK_BYTES // widest.row_bytes)), *widest.shape[1:])
    raise FormatError(
        f'{file}: "{name}" has chunks of {widest.chunks}, so reading one row unpacks {shown}. '
        f"Rechunk it by rows, with chunks={chunks} in h5py or `h5repack -l "
        f"{name}:CHUNK={'x'.join(map(str, chunks))} old.h5 new.h5`, or pass {raised}"
    )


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
