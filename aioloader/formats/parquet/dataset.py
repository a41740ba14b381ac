"""`ParquetDataset`."""

import os
import re
from typing import Any, Unpack

import numpy as np

from aioloader import arguments, extras
from aioloader.codecs.png import decode_alike
from aioloader.errors import ColumnError
from aioloader.formats.parquet import hugging_face
from aioloader.formats.parquet.file import ParquetFile
from aioloader.formats.parquet.hugging_face import Media
from aioloader.formats.shared.arrow import as_column
from aioloader.formats.shared.columns import Column, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import Choice, Projection
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations
from aioloader.storage.files import File

# A file that is this small on average is likely to be an icon, which is decoded with its row group.
_ICON_BYTES = range(64, 8 * 1024)


class ParquetDataset(FormatDataset):
    """A sample for each row. Only the row groups and columns that are needed are read.

    Hugging Face's images and audio are decoded. Those that have only a path are read from under
    `root`, which by default is the Parquet file's folder.
    """

    _format = "Parquet"
    _endings = re.compile(r"\.(parquet|parq|pq)$")

    def __init__(
        self,
        source: Source,
        *,
        image_mode: str | None = "RGB",
        root: str | os.PathLike[str] | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        extras.check("pyarrow", "parquet", "Parquet")
        super().__init__(source, **options)
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        self._root = None if root is None else locations.normalise(root)

    @property
    def classes(self) -> list[str] | None:
        """The label's class names, if Hugging Face's metadata has them."""
        first = self._open_blocking().parts[0]
        assert isinstance(first, ParquetPart)
        label = first.choice.stored.get(first.choice.label)
        return hugging_face.class_names(first.described, label)

    def _media_of(self, file: File) -> Media:
        return Media(
            self._files,
            self._root or locations.folder_of(file.location),
            self.image_mode,
            file.name,
        )

    def _open_part(self, file: File, first: Any) -> Part:
        return ParquetPart(file, self._projection, first and first.choice, self._media_of(file))


class ParquetPart(Part):
    choice: Choice

    def __init__(
        self, file: File, projection: Projection, first: Choice | None, media: Media
    ) -> None:
        super().__init__(file)
        self._parquet = parquet = ParquetFile(file)
        self.schema, self._media = parquet.schema, media
        self.choice = projection.bind(self.schema.names, file.name, first)
        if twice := [name for name in self.choice.needed if self.schema.names.count(name) > 1]:
            raise ColumnError(
                f'{file.name} has two columns "{twice[0]}". Leave them out by columns='
            )
        self.described = hugging_face.described_features(self.schema)
        self._finishers = {
            name: media.finisher(self.schema.field(name).type, self.described.get(name))
            for name in self.choice.needed
        }
        self._leaves = parquet.leaves(self.choice.needed)
        self._groups = np.flatnonzero(parquet.row_counts).tolist()
        self.edges = np.cumsum([0, *filter(None, parquet.row_counts)])
        sizes, count = parquet.stored_bytes(self._leaves), max(1, int(self.edges[-1]))
        self.nbytes = sum(sizes.values())
        self._icons = {
            name
            for name, finish in self._finishers.items()
            if finish and sizes.get((name, "bytes"), 0) // count in _ICON_BYTES
        }
        self.columnar = all(
            name in self._icons for name, finish in self._finishers.items() if finish
        )

    def block(self, number: int) -> Table:
        table = self._parquet.read(self._groups[number], self._leaves)
        first, errors = int(self.edges[number]), dict[int, Exception]()
        columns = {name: self._column(name, table[name], first, errors) for name in self._finishers}
        return self.choice.table(
            columns, table.num_rows, lambda row: self.where(first + row), errors
        )

    def _column(self, name: str, array: Any, first: int, errors: dict[int, Exception]) -> Column:
        files: list[Any] = file_bytes(array) if name in self._icons else [None]
        images = None if None in files else decode_alike(files, self._media.image_mode)
        if images is not None:
            return Values(images)
        where = f'{self.file.name}: column "{name}", from row {first} on,'
        return as_column(array, where, self._finishers[name])


def file_bytes(structs: Any) -> list[Any]:
    """None for a null, and for a struct without bytes."""
    place = structs.type.get_field_index("bytes")
    return [data for chunk in structs.chunks for data in chunk.flatten()[place].to_pylist()]
