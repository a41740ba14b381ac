"""`register_format`: a user's format of records, made of two functions."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias, Unpack

from aioloader import arguments
from aioloader.errors import FormatError
from aioloader.formats import detection
from aioloader.formats.records.content import Content
from aioloader.formats.records.dataset import MAX_RECORD_BYTES, RecordDataset
from aioloader.formats.records.records import Cut, Limits, Records
from aioloader.formats.shared.dataset import ManifestOptions, Source
from aioloader.formats.shared.part import Position
from aioloader.storage import contents

Split: TypeAlias = Callable[[bytes, int, bool], int | None]
Parse: TypeAlias = Callable[[bytes], Any]

_ENDING = re.compile(r"(\.[\w+-]+)+")


class _Definition(NamedTuple):
    name: str
    endings: tuple[str, ...]
    split: Split
    parse: Parse
    header: bytes


def register_format(
    name: str, endings: str | Iterable[str] = (), *, split: Split, parse: Parse, header: bytes = b""
) -> None:
    """Teach `al.load` and `al.load_stream` a format whose files are one record after another.

    Args:
        name: What `format=` calls it. Registering a name again replaces the earlier format, but a
            built-in format's name is refused.
        endings: Such as ".rec". One that another format has is refused.
        split: `split(data, start, final)` gives the offset in `data` at which the record that
            begins at `start` ends. If more bytes are needed, it gives None or an offset past the
            end of `data`. `final` says that the file ends where `data` does.
        parse: `parse(record)` gives the sample for one record's bytes, usually as a dict.
        header: The bytes that every file starts with, before its first record.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"a format's name must be text, not {name!r}")
    if name.lower() in detection.BUILT_IN:
        raise ValueError(f"{name!r} is a built-in format. Give yours another name")
    for role, function in (("split", split), ("parse", parse)):
        arguments.function(role, function)
        if arguments.is_async(function):
            raise TypeError(f"{role} runs on a thread, so it must be a plain function, not async")
    if not isinstance(header, bytes):
        raise TypeError(f"header must be bytes, not {header!r}")
    listed = [endings] if isinstance(endings, str) else endings
    checked = tuple(_free_ending(ending, name) for ending in listed)
    detection.FORMATS[name] = _dataset_class(_Definition(name, checked, split, parse, header))


def _free_ending(ending: str, name: str) -> str:
    if not isinstance(ending, str) or not _ENDING.fullmatch(ending):
        raise ValueError(f'an ending is a dot and a name, such as ".rec", not {ending!r}')
    if contents.SUFFIX.search(ending):
        raise ValueError(f"leave the compression out of {ending!r}: every format gets that")
    if (owner := detection.by_name(f"file{ending}")) not in (None, name):
        raise ValueError(
            f"the ending {ending!r} belongs to the format {owner!r}. Leave it out, and open such "
            f"files with format={name!r}"
        )
    return ending.lower()


class CustomDataset(RecordDataset):
    """A dataset in a registered format. Each format is a subclass, made by `_dataset_class`."""

    _definition: ClassVar[_Definition]
    # Nothing can tell whether `split`, or what it calls, has changed since an index was made.
    _caches_index = False

    def __init__(
        self,
        source: Source,
        *,
        max_record_bytes: int | str = MAX_RECORD_BYTES,
        allow_empty: bool = False,
        **options: Unpack[ManifestOptions],
    ) -> None:
        if unknown := options.keys() - ManifestOptions.__annotations__.keys():
            raise TypeError(f"the format {self._format!r} has no option {min(unknown)!r}")
        own: Any = {"max_record_bytes": max_record_bytes, "allow_empty": allow_empty}
        super().__init__(source, **own, **options)
        self._saved_options |= own

    def __reduce__(self) -> tuple[Any, ...]:
        """It takes its functions along, so another process needn't have registered them."""
        return _blank_dataset, (self._definition,), self.__getstate__()

    def _has_versions(self) -> bool:
        return False

    def _compression_of(self, head: bytes) -> contents.Compression | None:
        header = self._definition.header
        return None if header and head.startswith(header) else contents.compression_of(head)

    def _records(self, content: Content, first: Any) -> Records:
        records = _CustomRecords(content.file.name, self._limits, self._definition)
        if (header := self._definition.header) and (found := content.head(len(header))):
            if found != header:
                raise FormatError(
                    f"{content.file.name} is cut short, or is no {self._format} file: it starts "
                    f"with {found!r:.60}, not {header!r:.60}"
                )
            records.start = Position(offset=len(header))
        return records


def _dataset_class(definition: _Definition) -> type[CustomDataset]:
    endings = "|".join(f"{re.escape(ending)}$" for ending in definition.endings)
    attributes = {
        "_definition": definition,
        "_format": definition.name,
        "_endings": re.compile(endings or "(?!)"),
    }
    return type(f"{definition.name.title()}Dataset", (CustomDataset,), attributes)


def _blank_dataset(definition: _Definition) -> CustomDataset:
    return object.__new__(_dataset_class(definition))


class _CustomRecords(Records):
    def __init__(self, name: str, limits: Limits, definition: _Definition) -> None:
        super().__init__(name, limits)
        self._split, self._parse = definition.split, definition.parse

    def split(self, data: bytes, number: int, final: bool) -> Cut:
        edges, problem, needed = [0], None, 0
        try:
            while (start := edges[-1]) < len(data):
                if (found := self._split(data, start, final)) is None:
                    break
                if (end := operator.index(found)) <= start:
                    raise ValueError(
                        f"split gave the end {end} for a record that starts at {start}"
                    )
                if end > len(data):
                    needed = end - start
                    break
                edges.append(end)
        except Exception as error:
            problem = _reason("split", error)
        if final and problem is None and edges[-1] < len(data):
            problem = "the file is truncated: it is cut short here"
        return Cut(edges[:-1], edges[1:], edges[-1], problem, needed)

    def parse(self, record: bytes) -> dict[Any, Any]:
        try:
            value = self._parse(record)
        except Exception as error:
            raise ValueError(_reason("parse", error)) from error
        if value is None:
            raise ValueError("parse returned None: it must return the sample")
        return dict(value) if isinstance(value, Mapping) else {"value": value}


def _reason(role: str, error: Exception) -> str:
    """A `ValueError` speaks of the data. Anything else may be a mistake in the function."""
    if isinstance(error, ValueError):
        return str(error)
    return f"{role} raised {type(error).__name__}: {error}"
