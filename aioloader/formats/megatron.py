"""Megatron's `.idx` with its `.bin`, as documents."""

import itertools
import re
from typing import Any, Unpack

import numpy as np

from aioloader.errors import FormatError
from aioloader.formats import token_files
from aioloader.formats.shared.columns import Objects, Table
from aioloader.formats.shared.dataset import FileOptions, FormatDataset, Source
from aioloader.formats.shared.part import BLOCK_BYTES, Part, Picked
from aioloader.formats.shared.projection import Choice
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Indices
from aioloader.storage.files import File


class MegatronDataset(FormatDataset):
    """Samples are `{"input_ids"}`: the int64 tokens of one document, as `Stream.pack` takes them.

    The source is the `.idx` files, each of which has its `.bin` beside it.
    """

    _format = "Megatron"
    _endings = re.compile(r"\.idx$")
    _head_bytes = token_files.INDEX_HEAD_BYTES
    _tabular = False
    _whole_blocks_are_faster = True

    def __init__(self, source: Source, **options: Unpack[FileOptions]) -> None:
        super().__init__(source, **options)

    def _open_part(self, file: File, first: Any) -> Part:
        if (location := token_files.beside(file, "idx", "bin")) is None:
            raise FormatError(f"{file.name} is not named .idx. Give the index, and not the .bin")
        choice = self._projection.bind(["input_ids"], file.name)
        return _Documents(file, self._open_file(location), choice)


class _Documents(Part):
    choice: Choice
    columnar = False

    def __init__(self, index: File, file: File, choice: Choice) -> None:
        super().__init__(file)
        self.choice, self._index_version = choice, index.identity
        self._dtype, self._starts = token_files.read_documents(index)
        self.nbytes = int(self._starts[-1])
        if self.nbytes != file.size:
            fault = "is truncated" if file.size < self.nbytes else "is too long"
            raise FormatError(
                f"{file.name} {fault}: it ends at byte {file.size}, and by {index.name} at "
                f"{self.nbytes}"
            )
        cuts = self._starts.searchsorted(np.arange(0, self.nbytes, BLOCK_BYTES))
        self.edges = np.unique([0, *cuts, len(self._starts) - 1])
        self.direct = None if file.remote else Picked(self._pick)

    def reading(self) -> object:
        return self.choice, self._index_version

    def reads_other_files(self) -> bool:
        return self._index_version is None

    def block(self, number: int) -> Table:
        first, end = self.edges[number : number + 2].tolist()
        starts = self._starts[first : end + 1]
        data = memoryview(self.file.read(int(starts[0]), int(starts[-1])))
        places = (starts - starts[0]).tolist()
        pieces = [data[low:high] for low, high in itertools.pairwise(places)]
        return self._table(pieces, np.arange(first, end))

    def _pick(self, rows: Indices, allocate: Allocate) -> Table:
        ranges = zip(self._starts[rows].tolist(), self._starts[rows + 1].tolist(), strict=True)
        return self._table(self.file.read_many(list(ranges)), rows)

    def _table(self, pieces: list[Any], rows: Indices) -> Table:
        documents = [np.frombuffer(piece, self._dtype).astype(np.int64) for piece in pieces]
        errors = {
            place: FormatError(f"{self.where(rows[place])}: it holds the token {tokens.min()}")
            for place, tokens in enumerate(documents if self._dtype.kind == "i" else ())
            if tokens.min(initial=0) < 0
        }
        columns = {"input_ids": Objects(documents)}
        return self.choice.table(columns, len(rows), lambda row: self.where(rows[row]), errors)
