"""`metadata.jsonl`, `.csv` or `.parquet` beside images or clips, whose rows are the samples."""

import itertools
import math
import pickle
import posixpath
import re
import unicodedata
import warnings
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader.errors import printable
from aioloader.formats.csv.dataset import CsvDataset
from aioloader.formats.json import JsonDataset
from aioloader.formats.layout.wanted import LayoutError
from aioloader.formats.parquet.dataset import ParquetDataset
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset
from aioloader.formats.shared.projection import folded
from aioloader.stages.replies import unwrap
from aioloader.storage import locations
from aioloader.storage.files import Files

READERS: dict[str, type[FormatDataset]] = {
    "metadata.jsonl": JsonDataset,
    "metadata.csv": CsvDataset,
    "metadata.parquet": ParquetDataset,
}

_FILE_COLUMN = re.compile(r"(?:(.+) )?file name(s?)")
_MENTIONS_FILES = re.compile(rb"file[ _]+name", re.IGNORECASE)
_OUTSIDE = re.compile(r"/|\.\.(/|$)|[A-Za-z][A-Za-z0-9+.-]*:/")
_IGNORE = "or pass metadata=False to read the files without it"


class MediaFile(str):
    """A location in a row, which stands for that file's content."""

    __slots__ = ()


class PackedRows:
    """Rows in one buffer, which is small, and gives a fresh copy of a row each time."""

    def __init__(self) -> None:
        self._data, self._offsets = bytearray(), array("q", [0])
        self.fields: dict[Any, float | None] = {}
        """Each with what stands for no value."""
        self.media: set[Any] = set()
        """The fields that name files."""

    def append(self, row: dict[Any, Any]) -> None:
        if not self.fields.keys() >= row.keys():
            for name, value in row.items():
                self.fields.setdefault(name, math.nan if isinstance(value, float) else None)
        self.media.update(name for name in row.keys() - self.media if _names_files(row[name]))
        self._data += pickle.dumps(row)
        self._offsets.append(len(self._data))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> dict[Any, Any]:
        row: dict[Any, Any] = pickle.loads(self._data[slice(*self._offsets[index : index + 2])])
        return self.fields | row


def _names_files(value: Any) -> bool:
    return type(value[0] if type(value) is list and value else value) is MediaFile


def files_in(row: Mapping[Any, Any]) -> list[MediaFile]:
    values = (one for value in row.values() for one in (value if type(value) is list else [value]))
    return [value for value in values if type(value) is MediaFile]


def with_contents(row: Mapping[Any, Any], content: Callable[[str], Any]) -> dict[Any, Any]:
    def filled(value: Any) -> Any:
        return content(value) if type(value) is MediaFile else value

    return {k: list(map(filled, v)) if type(v) is list else filled(v) for k, v in row.items()}


def naming_files(
    files: Files, root: str, paths: Sequence[str], options: Mapping[str, Any]
) -> list[str]:
    """Those of these metadata files that have a column of file names. Others mean nothing to us."""
    found = []
    for path in paths:
        location = locations.join(root, path)
        if "names" in options or "header" in options:
            named = True
        elif path.lower().endswith(".parquet"):
            named = any(
                _FILE_COLUMN.fullmatch(folded(n)) for n in _opened([location], files, {}).fields
            )
        else:
            file_start = sources.head(files, location).replace(b"\0", b"")  # it may be UTF-16
            named = _MENTIONS_FILES.search(file_start) is not None
        if named:
            found.append(path)
        else:
            message = f'{locations.shown(location)} is not read: it has no column "file_name".'
            warnings.warn(printable(f"{message} Pass metadata=False to say so."), stacklevel=2)
    for first, second in itertools.pairwise(sorted(found)):
        if posixpath.dirname(first) == posixpath.dirname(second):
            raise LayoutError(
                f"{locations.shown(root)} holds both {first} and {second}. Remove one, {_IGNORE}"
            )
    return found


def read_rows(
    files: Files,
    root: str,
    paths: Sequence[str],
    options: Mapping[str, Any],
    field: str,
    listed: Collection[str],
) -> Iterator[tuple[dict[Any, Any], list[str]]]:
    """Each row as a sample, with the paths from `root` of the files that it names.

    `field` is what `file_name` becomes. `listed` holds the folder's media.
    """
    # macOS may store an accent apart from its letter, and people type them as one.
    stored = {_composed(path): path for path in listed} | {path: path for path in listed}
    for _, alike in itertools.groupby(paths, posixpath.basename):
        group = list(alike)
        dataset = _opened([locations.join(root, path) for path in group], files, options)
        for path, part in zip(group, dataset._open_blocking().parts, strict=True):
            table = _Table(root, posixpath.dirname(path), field, stored)
            for block, (start, stop) in enumerate(itertools.pairwise(part.edges.tolist())):
                rows = part.block(block).samples(np.arange(stop - start))
                for number, row in enumerate(map(unwrap, rows), start):
                    try:
                        yield table.sample(row)
                    except ValueError as error:
                        raise LayoutError(
                            f"{part.where(number)}: {error}. Mend it, {_IGNORE}"
                        ) from None


def _opened(places: list[str], files: Files, options: Mapping[str, Any]) -> FormatDataset:
    dataset = READERS[sources.name_of(places[0])](places, **options)
    dataset._files = files
    return dataset


class _Table:
    """Turns the rows of one metadata file into samples."""

    def __init__(self, root: str, folder: str, field: str, listed: Mapping[str, str]) -> None:
        self._root, self._folder, self._field, self._listed = root, folder, field, listed
        self._fields: dict[Any, str | None] = {}

    def sample(self, row: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[str]]:
        sample, paths = {}, []
        for column, value in row.items():
            if column not in self._fields:
                if not (found := _FILE_COLUMN.fullmatch(folded(column))):
                    self._fields[column] = None
                elif names := _listed(value):
                    self._fields[column] = self._field_for(column, found, names[0])
                else:
                    continue  # a later row tells what it is
            if (field := self._fields[column]) is None:
                sample[column] = value
                continue
            if field in row:
                raise ValueError(f'the column "{column}" would overwrite the column "{field}"')
            named = [self._path(name) for name in _listed(value)]
            places = [MediaFile(locations.join(self._root, path)) for path in named]
            sample[field] = places if isinstance(value, list) else next(iter(places), None)
            paths += named
        if not paths:
            raise ValueError('it has no "file_name"')
        return sample, paths

    def _field_for(self, column: str, found: re.Match[str], first: Any) -> str | None:
        """`mask_file_name` gives `mask`, as in Hugging Face's `imagefolder`, if there is such a
        file. A column such as `original_file_name` stays text."""
        if not found[1]:
            return self._field + found[2]
        if _composed(posixpath.join(self._folder, _tidy(first))) not in self._listed:
            return None
        return re.sub(r"(?i)[\s_]+file[\s_]+names?\s*$", "", column)

    def _path(self, name: Any) -> str:
        """A file from elsewhere must not be able to name any file or host that it likes."""
        if not isinstance(name, str) or not name:
            raise ValueError(f"{name!r:.60} is no file's name")
        if _OUTSIDE.match(name.replace("\\", "/")) or _OUTSIDE.match(path := _tidy(name)):
            raise ValueError(f"{locations.shown(name)!r} is outside the metadata's folder")
        path = posixpath.join(self._folder, path)
        return self._listed.get(path) or self._listed.get(_composed(path), path)


def _listed(value: Any) -> list[Any]:
    if value is None or (isinstance(value, str) and not value):
        return []
    return value if isinstance(value, list) else [value]


def _composed(path: str) -> str:
    return unicodedata.normalize("NFC", path)


def _tidy(name: Any) -> str:
    return posixpath.normpath(str(name).replace("\\", "/"))
