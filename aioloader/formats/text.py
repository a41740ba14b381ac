"""Plain text, a line to a sample."""

import re
from typing import Any, Unpack

from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import HEAD_BYTES, MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.lines import TextRecords, decode
from aioloader.formats.records.records import Records
from aioloader.formats.shared.dataset import FileOptions, Source
from aioloader.formats.shared.saved_options import snapshot


class TextDataset(RecordDataset):
    """Samples are `{"text"}`: each line, empty ones too, without its line end."""

    _format = "text"
    _endings = re.compile(r"\.(txt|text)$")
    _tabular = False

    def __init__(
        self,
        source: Source,
        *,
        encoding: str = "utf-8",
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        allow_empty: bool = False,
        **options: Unpack[FileOptions],
    ) -> None:
        super().__init__(
            source,
            encoding=encoding,
            max_record_bytes=max_record_bytes,
            allow_empty=allow_empty,
            **options,
        )
        self._saved_options |= snapshot(
            encoding=encoding, max_record_bytes=max_record_bytes, allow_empty=allow_empty
        )

    def _records(self, content: Content, first: Any) -> Records:
        return _Lines(content.file.name, self._limits, content.head(HEAD_BYTES))

    def _names_of_fields(self) -> list[Any]:
        return super()._names_of_fields() or ["text"]


class _Lines(TextRecords):
    def parse(self, record: bytes) -> dict[Any, Any]:
        return {"text": decode(record)}
