"""`ParquetDataset`, and what it shares with Arrow's files: a schema and its features."""

import os
import re
import threading
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Unpack

import numpy as np

from aioloader import arguments, extras
from aioloader.errors import ColumnError
from aioloader.formats.parquet import hugging_face
from aioloader.formats.parquet.columns import ColumnReader
from aioloader.formats.parquet.file import ParquetFile
from aioloader.formats.parquet.hugging_face import Media
from aioloader.formats.shared.columns import Column, Table
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.partitioned import constant
from aioloader.formats.shared.projection import Choice, Projection
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations
from aioloader.storage.files import File

_ROW_NUMBERS = re.compile(r"__index_level_\d+__")


class SchemaDataset(FormatDataset):
    """Files that have an Arrow schema, which may describe Hugging Face's features."""

    _binds_partitions = True

    def __init__(
        self,
        source: Source,
        *,
        image_mode: str | None = "auto",
        root: str | os.PathLike[str] | None = None,
        decode_video: bool = True,
        **options: Unpack[TableOptions],
    ) -> None:
        extras.check("pyarrow", "parquet", self._format)
        super().__init__(source, **options)
        self.image_mode = arguments.choice("image_mode", image_mode, ("auto", *IMAGE_MODES))
        self._root = None if root is None else locations.normalise(root)
        self._saved_options |= {"image_mode": image_mode, "root": self._root}
        self._decodes_video = arguments.flag("decode_video", decode_video)
        self._saved_options["decode_video"] = decode_video

    @property
    def classes(self) -> list[str] | None:
        """The label's class names, if `classes=` or Hugging Face's metadata has them."""
        if self._conversions is not None:
            return super().classes
        first = self._open_blocking().parts[0]
        assert isinstance(first, SchemaPart)
        return first.classes

    def _stored_classes(self, part: Any, column: Any) -> list[str] | None:
        features = hugging_face.described_features(part.schema)
        return hugging_face.class_names(features, part.choice.stored.get(column))

    def _media_of(self, file: File) -> Media:
        return Media(
            self._files,
            self._root or locations.folder_of(file.location),
            self.image_mode,
            file.name,
            threading.Event(),
            self._decodes_video,
        )


class ParquetDataset(SchemaDataset):
    """A sample for each row. Only the row groups and columns that are needed are read.

    Hugging Face's images, audio and video are decoded. Those that have only a path are read from
    under `root`, which by default is the Parquet file's folder. `image_mode` "auto" is the mode
    that Hugging Face's features or `al.save` recorded, or else "RGB". Without `decode_video`, a
    video stays the struct that is stored.
    """

    _format = "Parquet"
    _endings = re.compile(r"\.(parquet|parq|pq)$")

    def _open_part(self, file: File, first: Any) -> Part:
        return ParquetPart(
            file, self._projection, first, self._media_of(file), self._partitions.of(file.location)
        )


class SchemaPart(Part):
    choice: Choice
    _columns: ColumnReader

    def __init__(
        self,
        file: File,
        schema: Any,
        projection: Projection,
        first: "SchemaPart | None",
        media: Media,
        partitions: Mapping[str, Any],
    ) -> None:
        super().__init__(file)
        self.schema, self._media, stored = schema, media, schema.names
        # pandas saves a shuffled frame's old row numbers, which would pass for a feature.
        named = set(projection.named)
        names = [n for n in stored if n in named or not _ROW_NUMBERS.fullmatch(n)]
        self._partitions = {key: value for key, value in partitions.items() if key not in stored}
        earlier = first.choice if first else None
        self.choice = projection.bind([*names, *self._partitions], file.name, earlier)
        needed = [name for name in self.choice.needed if name not in self._partitions]
        if twice := [
            name for name, count in Counter(stored).items() if count > 1 and name in needed
        ]:
            raise ColumnError(
                f'{file.name} has two columns "{twice[0]}". Leave them out by columns='
            )
        described = hugging_face.described_features(self.schema)
        label = self.choice.stored.get(self.choice.label)
        self.classes = hugging_face.class_names(described, label)
        if first and self.classes and first.classes not in (None, self.classes):
            raise ColumnError(f"{file.name} has other class names than {first.file.name}")
        self._needed = needed

    def media_columns(self) -> Collection[Any]:
        return self._columns.media

    def reading(self) -> object:
        return self.choice, self._partitions

    def reads_other_files(self) -> bool:
        return self._media.has_read.is_set()

    def _as_rows(self, table: Any, first: int) -> Table:
        count, errors = table.num_rows, dict[int, Exception]()
        columns = {n: self._column(n, table[n], first, errors) for n in self._columns.names}
        for key, value in self._partitions.items():
            columns[key] = constant(value, count)
        return self.choice.table(columns, count, lambda row: self.where(first + row), errors)

    def _column(self, name: str, array: Any, first: int, errors: dict[int, Exception]) -> Column:
        return self._columns.column(name, array, first)


class ParquetPart(SchemaPart):
    def __init__(
        self,
        file: File,
        projection: Projection,
        first: SchemaPart | None,
        media: Media,
        partitions: Mapping[str, Any],
    ) -> None:
        self._parquet = parquet = ParquetFile(file)
        super().__init__(file, parquet.schema, projection, first, media, partitions)
        self._leaves = parquet.choose(set(self._needed or self.schema.names[:1]))
        self._columns = ColumnReader(self.schema, self._needed, media, self._leaves.row_bytes)
        self._groups = np.flatnonzero(parquet.row_counts).tolist()
        self.edges = np.cumsum([0, *filter(None, parquet.row_counts)])
        self.nbytes = sum(self._leaves.row_bytes.values()) * int(self.edges[-1])
        self.columnar = self._columns.columnar

    def block(self, number: int) -> Table:
        table = self._parquet.read(self._groups[number], self._leaves)
        return self._as_rows(table, int(self.edges[number]))
