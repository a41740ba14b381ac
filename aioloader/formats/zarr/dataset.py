"""Zarr stores: an array, or a group whose arrays of equal length are the fields."""

import re
from typing import Any, Unpack

from aioloader import extras
from aioloader.errors import ColumnError, FormatError, SourceNotFoundError
from aioloader.formats.shared import sources
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import BLOCK_BYTES, Part, even_edges
from aioloader.formats.shared.projection import Choice
from aioloader.formats.zarr import nodes
from aioloader.formats.zarr.array import StoredArray
from aioloader.formats.zarr.chunks import Recent
from aioloader.sample import Array
from aioloader.storage import locations
from aioloader.storage.files import File

_SMALLEST_LIMIT = 512 * 1024**2  # however small `block_memory` is
_MOST_BLOCKS = 2**26


class ZarrDataset(FormatDataset):
    """Zarr 2 or 3. An array gives `{"features": row}`, and a group row i of each of its arrays,
    under that array's path. `columns` chooses among them."""

    _format = "Zarr"
    _endings = re.compile(r"\.zarr$")

    def __init__(self, source: Source, **options: Unpack[TableOptions]) -> None:
        extras.check("zarr", "zarr", "Zarr")
        super().__init__(source, **options)
        self._limit = max(self._block_memory, _SMALLEST_LIMIT)
        self._recent = Recent(self._limit // 2)

    async def close(self) -> None:
        await super().close()
        self._recent.clear()

    def _locate_files(self) -> list[str]:
        self._projection = self._unconverted()
        files, entries, wanted = self._files, self._entries, self._wanted_part
        found = [s for e in entries for s in nodes.stores_of(files, e, wanted, len(entries) == 1)]
        if not found:
            raise SourceNotFoundError(f"found no Zarr stores in {sources.shown(entries)}")
        return found

    def _open_file(self, location: str) -> File:
        """A store's metadata stands for it."""
        if (file := nodes.find_document(self._files, location)) is None:
            raise SourceNotFoundError(
                f"found no Zarr store at {locations.shown(location)}: it has no zarr.json, "
                ".zarray or .zgroup"
            )
        return file

    def _open_part(self, file: File, first: Any) -> Part:
        folder = locations.folder_of(file.location)
        if not locations.is_fsspec(folder):
            folder += locations.split(file.location).query
        root, name, asked = nodes.node_of(folder, file), locations.shown(folder), self._projection
        if root.is_array:
            found = {"features": root} if root.document["shape"] else {}
        else:
            chooses = asked.columns is not None or asked.features is not None
            found = nodes.arrays_in(self._files, root, asked.named if chooses else ())
        if not found:
            raise FormatError(f"{name} has no array with rows")
        choice = asked.bind(list(found), name, first and first.choice)
        arrays = {
            path: StoredArray(self._files, found[path], self._recent, self._limit)
            for path in choice.needed
        }
        return _ZarrPart(file, name, choice, arrays, self._limit)


class _ZarrPart(Part):
    """A block is whole chunks of the array with the largest rows."""

    choice: Choice

    def __init__(
        self, file: File, name: str, choice: Choice, arrays: dict[str, StoredArray], limit: int
    ) -> None:
        super().__init__(file)
        self.choice, self._name, self._arrays = choice, name, arrays
        if len(lengths := {array.shape[0] for array in arrays.values()}) > 1:
            listed = ", ".join(f'"{path}" has {array.shape[0]}' for path, array in arrays.items())
            raise ColumnError(
                f"{name}: its arrays differ in length: {listed}. Choose some with columns="
            )
        count, row_bytes = lengths.pop(), sum(array.row_bytes for array in arrays.values())
        step = max(1, max(arrays.values(), key=lambda array: array.row_bytes).chunks[0])
        for path, array in arrays.items():
            rows = min(count, array.chunks[0])
            size = max(rows * array.row_bytes, array.chunk_bytes if rows else 0)
            # A loader holds several blocks: those it mixes, and the next.
            if (needed := size * min(rows, 3)) > limit:
                raise FormatError(
                    f'{name}: "{path}" has chunks of {array.chunks}, so reading one row unpacks '
                    f"{size / 2**20:,.0f} MiB. Store it with fewer rows to a chunk, leave it out "
                    f'by columns=, or pass block_memory="{-(-needed // 2**20)}MiB"'
                )
        if count // max(step, BLOCK_BYTES // max(1, row_bytes)) > _MOST_BLOCKS or count >> 62:
            raise FormatError(f"{name} has {count:,} rows, in over {_MOST_BLOCKS:,} blocks")
        self.nbytes, self.edges = count * row_bytes, even_edges(count, row_bytes, step)

    def reads_other_files(self) -> bool:
        return True  # a chunk can change while the metadata stays as it is

    def where(self, row: int) -> str:
        return f"{self._name}, sample {row}"

    def block(self, number: int) -> Table:
        first, end = self.edges[number : number + 2].tolist()
        columns = {path: _column(array.rows(first, end)) for path, array in self._arrays.items()}
        return self.choice.table(columns, end - first, lambda row: self.where(first + row))


def _column(values: Array) -> Column:
    return Objects(values.tolist()) if values.dtype.kind in "OSU" else Values(values)
