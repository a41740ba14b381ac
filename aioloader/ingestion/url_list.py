"""Reading a list of URLs in one pass, a shard's rows at a time. All of it blocks."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from aioloader.errors import FormatError, describe
from aioloader.formats import detection
from aioloader.formats.load import load
from aioloader.formats.shared import sources
from aioloader.formats.shared.dataset import FormatDataset
from aioloader.formats.shared.part import Piece
from aioloader.formats.text import TextDataset
from aioloader.ingestion.rows import Row
from aioloader.ingestion.settings import Recipe
from aioloader.saving.migration import from_version_1
from aioloader.storage import locations
from aioloader.storage.files import File

# These decide a list's fingerprint, so changing one needs a new version of the manifest.
_BYTES_HASHED_WHOLE = 1024**3
_PROBES, _PROBE_BYTES = 16, 64 * 1024

_ROWS_AT_ONCE = 512


class UrlList:
    def __init__(
        self, source: Any, recipe: Recipe, options: Mapping[str, Any], version: int
    ) -> None:
        self._recipe = recipe
        self._as_text: Any = None
        if version == 1:  # of the manifest, whose ledgers count the rows as they were read then
            kind = type(load(source, **{**options, "layout": "v1"})).__name__
            options = from_version_1(kind, dict(options))
        dataset = load(source, **options)
        texts = [
            name for name in (recipe.url_column, recipe.caption_column, recipe.hash_column) if name
        ]
        self._lines = isinstance(dataset, TextDataset)
        if not isinstance(dataset, FormatDataset):
            raise FormatError(f"{sources.shown(sources.parse(source))} is no list of URLs")
        if self._lines and (len(texts) > 1 or recipe.keep):
            raise ValueError('a text file has only URLs. If it has columns, give the format "csv"')
        if not self._lines:
            kind = detection.name_of_format(dataset)
            given = {
                **options,
                "format": kind,
                "columns": list(dict.fromkeys([*texts, *recipe.keep])),
            }
            if kind == "csv" and isinstance(types := options.get("types") or {}, Mapping):
                given.pop("types", None)
                self._as_text = load(source, types=str, **given)
                given["types"] = {**types, **dict.fromkeys(texts, str)}
            dataset = load(source, **given)
        assert isinstance(dataset, FormatDataset)
        self._dataset, self._files = dataset, dataset._locate_files()
        self._first = dataset._open_for_stream(map(dataset._open_file, self._files), None)

    def fingerprint(self) -> str:
        """Of the contents, wherever they lie. A very large list is told by samples of each file."""
        digest, share = hashlib.sha256(), _BYTES_HASHED_WHOLE // len(self._files)
        for location in self._files:
            file = self._dataset._files.open(location)
            digest.update(b"%d\n" % file.size)
            for chunk in file.chunks() if file.size <= share else _probes(file):
                digest.update(chunk)
        return digest.hexdigest()

    def shards(self, wanted: Callable[[int], bool]) -> Iterator[tuple[int, list[Row]]]:
        """Each wanted shard's number and rows. The others' rows are counted, but not parsed."""
        size, number, rows = self._recipe.shard_size, 0, list[Row]()
        for piece, places in self._pieces():
            while len(places):
                some = places[: min(_ROWS_AT_ONCE, size - number % size)]
                if wanted(number // size):
                    rows += map(self._row, range(number, number + size), piece.rows.samples(some))
                number, places = number + len(some), places[len(some) :]
                if rows and not number % size:
                    yield number // size - 1, rows
                    rows = []
        if rows:
            yield number // size, rows

    def _pieces(self) -> Iterator[tuple[Piece, Any]]:
        dataset, part = self._dataset, self._first
        for place, location in enumerate(self._files):
            if place:
                part = dataset._open_for_stream(iter([dataset._open_file(location)]), self._first)
            for piece in dataset._with_partitions(part).pieces(None):
                places = np.arange(len(piece.numbers))
                if self._lines:  # a blank line must not shift the keys
                    lines = piece.rows.samples(places)
                    places = places[
                        [isinstance(s, Exception) or bool(s["text"].strip()) for s in lines]
                    ]
                yield piece, places

    def _row(self, number: int, sample: Any) -> Row:
        if isinstance(sample, Exception) and self._as_text is not None:
            try:  # a kept column may not be of the type that the first rows suggested
                sample = self._as_text[number]
            except FormatError:
                self._as_text = self._as_text if self._as_text._has_blocks() else None
        if isinstance(sample, Exception):
            return Row(number, "", problem=locations.scrubbed(describe(sample)))
        recipe = self._recipe
        url = _text(sample["text" if self._lines else recipe.url_column]).strip("\ufeff \t\r\n")
        return Row(
            number,
            url,
            _text(sample[recipe.caption_column]) if recipe.caption_column else None,
            _hexadecimal(sample[recipe.hash_column]) if recipe.hash_column else None,
            {name: _plain(sample[name]) for name in recipe.keep} if recipe.keep else None,
        )


def _probes(file: File) -> list[bytes]:
    starts = np.linspace(0, max(0, file.size - _PROBE_BYTES), _PROBES).astype(int).tolist()
    return file.read_many([(start, min(file.size, start + _PROBE_BYTES)) for start in starts])


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if (value := _plain(value)) is None else str(value)


def _hexadecimal(value: Any) -> str:
    raw = isinstance(value, bytes) and not value.isalnum()
    return value.hex() if raw else _text(value).strip().lower()


def _plain(value: Any) -> Any:
    """As JSON holds it."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | None) else str(value)
