"""`ParquetDataset`."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Unpack
from urllib.parse import unquote

import numpy as np

from aioloader import arguments, extras
from aioloader.codecs.png import decode_alike
from aioloader.errors import ColumnError
from aioloader.formats.parquet import hugging_face, saved
from aioloader.formats.parquet.file import ParquetFile
from aioloader.formats.parquet.hugging_face import Media
from aioloader.formats.shared.arrow import as_column
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import Choice, Projection
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations
from aioloader.storage.files import File

# A file that is this small on average is likely to be an icon, which is decoded with its row group.
_ICON_BYTES = range(64, 8 * 1024)
_ROW_NUMBERS = re.compile(r"__index_level_\d+__")
_PARTITION = re.compile(r"([A-Za-z_][\w.-]*)=(.*)")


class ParquetDataset(FormatDataset):
    """A sample for each row. Only the row groups and columns that are needed are read.

    Hugging Face's images and audio are decoded. Those that have only a path are read from under
    `root`, which by default is the Parquet file's folder. `image_mode` "auto" is "RGB", or the mode
    that `al.save` recorded.
    """

    _format = "Parquet"
    _endings = re.compile(r"\.(parquet|parq|pq)$")

    def __init__(
        self,
        source: Source,
        *,
        image_mode: str | None = "auto",
        root: str | os.PathLike[str] | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        extras.check("pyarrow", "parquet", "Parquet")
        super().__init__(source, **options)
        self.image_mode = arguments.choice("image_mode", image_mode, ("auto", *IMAGE_MODES))
        self._root = None if root is None else locations.normalise(root)

    @property
    def classes(self) -> list[str] | None:
        """The label's class names, if Hugging Face's metadata has them."""
        first = self._open_blocking().parts[0]
        assert isinstance(first, ParquetPart)
        return first.classes

    def _as_made(self) -> tuple[Any, dict[str, Any]]:
        source, options = super()._as_made()
        return source, options | ({"root": self._root} if self._root else {})

    def _media_of(self, file: File) -> Media:
        return Media(
            self._files,
            self._root or locations.folder_of(file.location),
            self.image_mode,
            file.name,
        )

    def _partitions_of(self, file: File) -> dict[str, Any]:
        """The `key=value` folders below the source, as Hive and Spark write partitions."""
        given = {step for entry in self._entries for step in _folders(f"{entry}/")}
        found = (
            _PARTITION.fullmatch(step) for step in _folders(file.location) if step not in given
        )
        return {match[1]: _partition_value(match[2]) for match in found if match}

    def _open_part(self, file: File, first: Any) -> Part:
        return ParquetPart(
            file, self._projection, first, self._media_of(file), self._partitions_of(file)
        )


def _folders(location: str) -> list[str]:
    parts = locations.split(location)
    steps = parts.path.replace(os.sep, "/").split("/")[:-1]
    return list(map(unquote, steps)) if parts.scheme in locations.WEB_SCHEMES else steps


def _partition_value(text: str) -> str | int | None:
    if text == "__HIVE_DEFAULT_PARTITION__":
        return None
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else unquote(text)


class ParquetPart(Part):
    choice: Choice

    def __init__(
        self,
        file: File,
        projection: Projection,
        first: "ParquetPart | None",
        media: Media,
        partitions: Mapping[str, Any],
    ) -> None:
        super().__init__(file)
        self._parquet = parquet = ParquetFile(file)
        self.schema, self._media, stored = parquet.schema, media, parquet.schema.names
        # pandas saves a shuffled frame's old row numbers, which would pass for a feature.
        names = [n for n in stored if n in projection.named or not _ROW_NUMBERS.fullmatch(n)]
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

        self._kinds = saved.kinds_in(self.schema, file.name)
        types = {name: self.schema.field(name).type for name in needed}
        self._finishers = {
            name: self._media_in(name).finisher(kind, described.get(name))
            or saved.finisher(self._kinds.get(name), kind)
            for name, kind in types.items()
        }
        self._leaves = parquet.choose(self._finishers.keys() or stored[:1])
        self._groups = np.flatnonzero(parquet.row_counts).tolist()
        self.edges = np.cumsum([0, *filter(None, parquet.row_counts)])
        self.nbytes = sum(self._leaves.row_bytes.values()) * int(self.edges[-1])
        with_media = [name for name, finish in self._finishers.items() if finish]
        self._icons = {
            n for n in with_media if self._leaves.row_bytes.get((n, "bytes"), 0) in _ICON_BYTES
        }
        self.columnar = self._icons.issuperset(with_media)

    def _media_in(self, column: str) -> Media:
        if self._media.image_mode != "auto":
            return self._media
        kind = self._kinds.get(column)
        return self._media._replace(
            image_mode=kind.detail if kind and kind.name == "Image" else "RGB"
        )

    def block(self, number: int) -> Table:
        table = self._parquet.read(self._groups[number], self._leaves)
        first, count, errors = int(self.edges[number]), table.num_rows, dict[int, Exception]()
        columns = {name: self._column(name, table[name], first, errors) for name in self._finishers}
        for key, value in self._partitions.items():
            columns[key] = (
                Values(np.full(count, value)) if type(value) is int else Objects([value] * count)
            )
        return self.choice.table(columns, count, lambda row: self.where(first + row), errors)

    def _column(self, name: str, array: Any, first: int, errors: dict[int, Exception]) -> Column:
        files: list[Any] = file_bytes(array) if name in self._icons else [None]
        images = None if None in files else decode_alike(files, self._media_in(name).image_mode)
        if images is not None:
            return Values(images)
        where = f'{self.file.name}: column "{name}", from row {first} on,'
        return as_column(array, where, self._finishers[name])


def file_bytes(structs: Any) -> list[Any]:
    """None for a null, and for a struct without bytes."""
    place = structs.type.get_field_index("bytes")
    return [data for chunk in structs.chunks for data in chunk.flatten()[place].to_pylist()]
