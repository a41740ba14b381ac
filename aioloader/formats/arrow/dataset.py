"""`ArrowDataset`."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from aioloader import arguments
from aioloader.formats.arrow.batches import Batches, Block
from aioloader.formats.arrow.framing import HEAD_BYTES, Framing, translated
from aioloader.formats.layout import side_files
from aioloader.formats.parquet.columns import ColumnReader
from aioloader.formats.parquet.dataset import SchemaDataset, SchemaPart
from aioloader.formats.parquet.hugging_face import Media, is_file_struct
from aioloader.formats.shared import sources
from aioloader.formats.shared.columns import Table
from aioloader.formats.shared.dataset import Source, TableOptions
from aioloader.formats.shared.part import Part, Piece, Position
from aioloader.formats.shared.projection import Projection
from aioloader.storage.files import File


class ArrowDataset(SchemaDataset):
    """A sample for each row of Arrow IPC files or streams, or of a `save_to_disk` folder.

    Values, `image_mode`, `root` and `decode_video` are as in `ParquetDataset`. With
    `end_marker=False`, a stream may stop after any record batch, as it does if its writer was
    never closed.
    """

    _format = "Arrow"
    _endings = re.compile(r"\.(arrow|arrows|feather|ipc)$")
    _head_bytes = HEAD_BYTES

    def __init__(
        self,
        source: Source,
        *,
        image_mode: str | None = "auto",
        root: str | os.PathLike[str] | None = None,
        end_marker: bool = True,
        decode_video: bool = True,
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__(
            source, image_mode=image_mode, root=root, decode_video=decode_video, **options
        )
        self._end_marker = arguments.flag("end_marker", end_marker)
        self._saved_options["end_marker"] = end_marker

    def _locate_files(self) -> list[str]:
        """`*.arrow` also matches what `map` and `shuffle` leave beside a dataset's own files."""
        found, named = super()._locate_files(), set(self._entries)
        own = [p for p in found if p in named or not side_files.is_known(sources.name_of(p))]
        return own or found

    def _open_part(self, file: File, first: Any) -> Part:
        framing, partitions = Framing(file, self._end_marker), self._partitions.of(file.location)
        media = self._media_of(file)
        return _ArrowPart(
            file, framing, self._projection, first, media, partitions, self._block_memory
        )


class _ArrowPart(SchemaPart):
    def __init__(
        self,
        file: File,
        framing: Framing,
        projection: Projection,
        first: SchemaPart | None,
        media: Media,
        partitions: Mapping[str, Any],
        limit: int,
    ) -> None:
        import pyarrow as pa

        with translated(file, "its schema"):
            schema = pa.ipc.read_schema(pa.py_buffer(framing.schema_message))
            super().__init__(file, schema, projection, first, media, partitions)
            self._batches = Batches(file, framing, schema, set(self._needed), limit)
        with translated(file, "its first record batch"):
            has_files = any(is_file_struct(schema.field(name).type) for name in self._needed)
            sizes = self._batches.row_bytes() if has_files else {}
        row_bytes: dict[tuple[str, ...], int] = {(n, "bytes"): size for n, size in sizes.items()}
        self._columns = ColumnReader(schema, self._needed, media, row_bytes)
        self.columnar = self._columns.columnar

    def index(self) -> None:
        self._blocks = list(self._batches.blocks())
        self.edges = np.array([0, *itertools.accumulate(b.rows for b in self._blocks)], np.int64)
        self.nbytes = sum(block.nbytes for block in self._blocks)

    def block(self, number: int) -> Table:
        return self._read(self._blocks[number], int(self.edges[number]))

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        first, high = start.number if start else 0, 0
        for block in self._batches.blocks():
            low, high = high, high + block.rows
            if first < high:
                yield Piece(self._read(block, low), range(low, high), skip=max(0, first - low))

    def _read(self, block: Block, first: int) -> Table:
        return self._as_rows(self._batches.read(block), first)
