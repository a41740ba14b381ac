"""Writers of one shard. `prepare` runs on the loader's workers, and the rest on one thread."""

import json
import pickle
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from aioloader import arguments, extras
from aioloader.formats.parquet import saved as parquet
from aioloader.formats.records.dataset import MAX_RECORD_BYTES
from aioloader.formats.tar import saved as tar
from aioloader.formats.tar.members import BLOCK
from aioloader.sample import Stored, Video, as_fields, is_array_like, measure
from aioloader.targets import is_target

_KEY = "__key__"
_LARGEST_READABLE = arguments.byte_size("max_record_bytes", MAX_RECORD_BYTES)
_NUMBERED = re.compile(r"[0-9]{9,}(-[0-9]+)*")
_ROW_GROUP_BYTES = 32 * 1024 * 1024


class Record(NamedTuple):
    fields: dict[str, Any]
    key: str | None
    size: int


class Writer(Protocol):
    """Writes shards one after another."""

    def prepare(self, sample: Any) -> Record: ...

    def begin(self, path: Path) -> None: ...

    def add(self, record: Record, number: int) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None:
        """Lets go of an unfinished shard too."""


def _fields_of(sample: Any) -> dict[str, Any]:
    fields = as_fields(sample)
    if not fields.keys() - {_KEY} or not all(isinstance(name, str) and name for name in fields):
        raise TypeError(
            f"a saved sample needs fields with names, not {list(fields)}: use al.Rename"
        )
    return fields


def _each(fields: dict[str, Any], encode: Any) -> dict[str, Any]:
    encoded = {}
    for name, value in fields.items():
        try:
            ours = isinstance(value, np.ndarray | np.generic | Video) or is_target(value)
            foreign = is_array_like(value) and not ours
            encoded[name] = encode(name, np.asarray(value) if foreign else value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f'field "{name}": {error}') from None
    return encoded


class TarWriter:
    _owner = tar.OWNER
    _as_file = staticmethod(tar.as_file)

    def __init__(self) -> None:
        self._file: Any = None
        self._keys: set[str] = set()

    def prepare(self, sample: Any) -> Record:
        fields = _fields_of(sample)
        key = fields.pop(_KEY, None)
        if key is not None and not (isinstance(key, str) and key):
            raise TypeError(f'"{_KEY}" must be text, not {key!r}')
        files = _each(fields, self._as_file)
        return Record(
            files, key, sum(BLOCK + -(-len(f.data) // BLOCK) * BLOCK for f in files.values())
        )

    def begin(self, path: Path) -> None:
        self._file, self._keys = open(path, "wb"), set()  # noqa: SIM115

    def add(self, record: Record, number: int) -> None:
        key = record.key or f"{number:09d}"
        if key in self._keys and _NUMBERED.fullmatch(key):  # earlier saves, now joined
            key = f"{key}-{number}"
        if key in self._keys:
            raise ValueError(
                f'two samples have the "{_KEY}" {key!r}, and a tar would merge them. Leave that '
                "field out with al.Select, or give it another name with al.Rename"
            )
        if record.size > _LARGEST_READABLE:
            warnings.warn(
                f"A sample is over {MAX_RECORD_BYTES}, so al.load will need max_record_bytes.",
                stacklevel=1,
            )
        self._keys.add(key)
        self._file.writelines(tar.pack(key, list(record.fields.values()), self._owner))

    def finish(self) -> None:
        self._file.write(bytes(2 * BLOCK))
        self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class WebDatasetWriter(TarWriter):
    """A field's name is its member's ending: an image as stored, text, or else JSON."""

    _owner = ""

    @staticmethod
    def _as_file(field: str, value: Any) -> tar.File:
        if isinstance(value, Stored):
            return tar.File(field, value.encoded.data)
        return tar.File(field, (value if isinstance(value, str) else json.dumps(value)).encode())


class ParquetWriter:
    """A column's type is known only at the shard's end, so row groups wait in a temporary file."""

    def __init__(self, classes: Sequence[str] | None) -> None:
        extras.check("pyarrow", "parquet", "Parquet")
        self._classes = classes
        self._kinds: dict[str, parquet.Kind] = {}
        self._waiting: Any = None
        self._group: list[dict[str, Any]] = []
        self._group_bytes = self._groups = 0

    def prepare(self, sample: Any) -> Record:
        cells = _each(_fields_of(sample), lambda _, value: parquet.as_cell(value))
        return Record(cells, None, measure([value for _, value in cells.values()])[0])

    def begin(self, path: Path) -> None:
        self._path, self._groups = path, 0
        self._waiting = tempfile.TemporaryFile(dir=path.parent, prefix=".")  # noqa: SIM115

    def add(self, record: Record, number: int) -> None:
        kinds = self._kinds = self._kinds or {n: kind for n, (kind, _) in record.fields.items()}
        if record.fields.keys() != kinds.keys():
            raise ValueError(
                f"sample {number} has the fields {list(record.fields)}, and those before it "
                f"{list(kinds)}. Parquet needs the same in all: use al.Select, or save as .tar"
            )
        for name, (kind, _) in record.fields.items():
            kinds[name] = parquet.widened(kinds[name], kind)
        self._group.append(record.fields)
        self._group_bytes += record.size + 200 * len(kinds)  # the cells, as Python holds them
        if self._group_bytes >= _ROW_GROUP_BYTES:
            self._set_group_aside()

    def _set_group_aside(self) -> None:
        pickle.dump(self._group, self._waiting)
        self._group, self._group_bytes, self._groups = [], 0, self._groups + 1

    def finish(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        def as_table(rows: list[dict[str, Any]]) -> Any:
            columns = {
                name: parquet.as_arrow(kind, [row[name] for row in rows])
                for name, kind in self._kinds.items()
            }
            return pa.table(columns, metadata=parquet.describe(self._kinds, self._classes))

        if self._group:
            self._set_group_aside()
        self._waiting.seek(0)
        table = as_table(pickle.load(self._waiting))
        with pq.ParquetWriter(self._path, table.schema, write_page_checksum=True) as file:
            file.write_table(table)
            for _ in range(1, self._groups):
                file.write_table(as_table(pickle.load(self._waiting)))
        self.close()

    def close(self) -> None:
        if self._waiting is not None:
            self._waiting.close()
