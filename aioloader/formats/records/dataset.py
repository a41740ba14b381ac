"""`RecordDataset`: a format of records as a dataset."""

import contextlib
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from aioloader import arguments
from aioloader.errors import ColumnError
from aioloader.formats.records.content import Content
from aioloader.formats.records.part import RecordPart
from aioloader.formats.records.records import MAX_DEPTH, Limits, Records
from aioloader.formats.shared.dataset import FormatDataset, Source
from aioloader.formats.shared.empty import empty_error, refuse_empty
from aioloader.formats.shared.projection import listed
from aioloader.storage import contents
from aioloader.storage.files import File
from aioloader.storage.spool import Spool

logger = logging.getLogger("aioloader")

MAX_RECORD_BYTES = "64MiB"
HEAD_BYTES = 256 * 1024

_LARGEST_LIMIT = 2**32 - 1  # an index has 32 bits for a length
_DEEPEST_LIMIT = 250  # samples are walked by recursion
_REMOTE_BYTES_COPIED = 1024**3
_BYTES_SEARCHED_FOR_NAMES = 64 * 1024 * 1024


class RecordDataset(FormatDataset):
    """A subclass defines `_records`."""

    # Enough however badly it is compressed, though gzip reads 128 KiB at a time from Python 3.12.
    _head_bytes = HEAD_BYTES + 160 * 1024

    _caches_index = True
    _reads_whole_rows = True

    def __init__(
        self,
        source: Source,
        *,
        max_record_bytes: int | str,
        max_depth: int = MAX_DEPTH,
        encoding: str | None = None,
        allow_empty: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._limits = Limits(
            arguments.byte_size("max_record_bytes", max_record_bytes),
            arguments.integer("max_depth", max_depth, minimum=1),
        )
        if self._limits.record_bytes > _LARGEST_LIMIT or self._limits.depth > _DEEPEST_LIMIT:
            raise ValueError(
                f"max_record_bytes must be under 4GiB, and max_depth at most {_DEEPEST_LIMIT}"
            )
        if encoding is not None:
            contents.is_utf8(encoding)  # raises for an unknown one
        self._encoding = encoding
        self._allow_empty = arguments.flag("allow_empty", allow_empty)
        self._spool = Spool(_REMOTE_BYTES_COPIED)

    def _records(self, content: Content, first: Any) -> Records:
        """`first` is the `Records` of the dataset's first file, or None if this is it."""
        raise NotImplementedError

    def _recipe(self) -> object:
        """Its own options that could change an index or its findings. An index is cached under
        this, so a scan that gains a check needs a new recipe, or old indexes would pass it by."""
        return None

    def _compression_of(self, head: bytes) -> contents.Compression | None:
        return contents.compression_of(head)

    def _open_part(self, file: File, first: RecordPart | None) -> RecordPart:
        content = Content(file, self._encoding, self._spool, self._compression_of(file.head))
        if not self._allow_empty:
            refuse_empty(file)
            if content.compressed and not content.head(1):
                raise empty_error(file, "it unpacks to nothing")
        records = self._records(content, first and first.records)
        if first is not None and records.choice is None:
            records.choice = first.records.choice
        recipe = self._format, self._limits, self._encoding, self._recipe()
        return RecordPart(content, records, repr(recipe) if self._caches_index else None)

    def _open_first(self, files: Iterator[File]) -> RecordPart:
        first = self._open_part(next(files), None)
        if first.records.choice is None and self._projection.named:
            others = (self._open_part(file, first) for file in files)
            parts = itertools.chain([first], others)
            names, first.unseen = self._search_for_names(parts, _BYTES_SEARCHED_FOR_NAMES)
            if first.unseen:
                message = "No record at the start of %r has %s. They have %s."
                logger.warning(message, self, first.unseen, listed(names))
            first.records.choice = self._projection.bind([*names, *first.unseen], first.file.name)
        return first

    def _settle(self, parts: Sequence[Any]) -> None:
        """A stream can't wait to learn whether a chosen field ever comes, but a dataset can."""
        if unseen := parts[0].unseen:
            names = set(self._search_for_names(iter(parts), math.inf)[0])
            if absent := [name for name in unseen if name not in names]:
                raise ColumnError(
                    f'no record of {self!r} has the field "{absent[0]}". They have '
                    f"{listed(sorted(names, key=str))}"
                )

    def _search_for_names(
        self, parts: Iterator[RecordPart], most_bytes: float
    ) -> tuple[list[Any], list[Any]]:
        """With no schema, only the records can tell a rare field from a misspelt one.

        Gives the names found and, if it gave up at `most_bytes`, the chosen ones not yet seen.
        """
        wanted, found, searched = self._projection.named, {}, 0
        for part in parts:
            for spans, _ in part.in_sequence():
                for record in spans.records():
                    with contextlib.suppress(ValueError, RecursionError):
                        found.update(dict.fromkeys(part.records.names(record)))
                    if len(found) >= len(wanted) and all(name in found for name in wanted):
                        return list(found), []
                if (searched := searched + len(spans.data)) > most_bytes:
                    return list(found), [name for name in wanted if name not in found]
        return list(found) or wanted, []
