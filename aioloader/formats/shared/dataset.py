"""`FormatDataset`: any number of files of one format, as one dataset."""

import asyncio
import copy
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, cast

import numpy as np

from aioloader import arguments
from aioloader.caching.keys import is_built_in
from aioloader.caching.origins import Origin, options_of_samples
from aioloader.datasets.blocks.cache import Rows
from aioloader.datasets.blocks.dataset import BlockDataset, Blocks
from aioloader.datasets.context import ReadContext
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.display.outline import Outline, location_text
from aioloader.errors import ColumnError
from aioloader.formats.conversion.options import ConversionOptions, Conversions
from aioloader.formats.conversion.part import ConvertedPart
from aioloader.formats.conversion.plan import Plan, Planner
from aioloader.formats.layout.partitions import Partitions
from aioloader.formats.layout.wanted import Wanted
from aioloader.formats.shared import partitioned, sources
from aioloader.formats.shared.narrowed import Narrowed
from aioloader.formats.shared.origin import PartsOrigin
from aioloader.formats.shared.part import Part
from aioloader.formats.shared.projection import Projection
from aioloader.formats.shared.saved_options import snapshot
from aioloader.formats.shared.unfinished import refuse_placeholder
from aioloader.runtime import blocking, loops
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.tasks import all_or_none
from aioloader.sample import IMAGE_MODES, Indices
from aioloader.stages.readers import Reader, ThreadReader
from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.files import File, Files
from aioloader.storage.options import Options

T = TypeVar("T")
Source: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_REMOTE_FILES_AT_ONCE = 16
_REMOTE_MEDIA_IN_A_HOP = 16


class StorageOptions(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    cache: DiskCache | None
    block_memory: int | str
    split: str | None
    config: str | None
    layout: Literal["auto", "v1"]


class FileOptions(StorageOptions, total=False):
    columns: Sequence[str] | None


class RowOptions(FileOptions, ConversionOptions, total=False):
    features: Sequence[str] | None
    label: str | None


class TableOptions(RowOptions, total=False):
    images: str | Sequence[str]


class ManifestOptions(TableOptions, total=False):
    """For a format that has no use of its own for these."""

    root: str | os.PathLike[str] | None
    image_mode: str | None


_CONVERSIONS = ("images", "root", "image_mode", *ConversionOptions.__annotations__)


class _Opened(NamedTuple):
    parts: list[Part]
    blocks: Blocks


class _Assignable(Generic[T]):
    """As a property, but a user's subclass may assign to the name."""

    def __init__(self, get: Callable[[Any], T]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, dataset: Any, owner: type | None = None) -> T:
        return cast("T", self) if dataset is None else self._get(dataset)


class FormatDataset(BlockDataset):
    """A subclass says how to open one file as a `Part`. Its constructor does no I/O."""

    _format: ClassVar[str]
    _endings: ClassVar[re.Pattern[str]]
    """Finds its files by their names, which are in lower case and without `.gz` or the like."""
    _head_bytes: ClassVar[int] = 0
    _tabular: ClassVar[bool] = True
    _binds_partitions: ClassVar[bool] = False
    """Its parts add the columns of `key=value` folders themselves."""
    _reads_whole_rows: ClassVar[bool] = False
    """Fewer columns would save no reading."""

    def __init__(
        self,
        source: Source,
        *,
        columns: Sequence[str] | None = None,
        features: Sequence[str] | None = None,
        label: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
        block_memory: int | str = "512MiB",
        split: str | None = None,
        config: str | None = None,
        layout: Literal["auto", "v1"] = "auto",
        **unknown: Any,
    ) -> None:
        if not self._tabular and (features is not None or label is not None):
            unknown = {"features" if features is not None else "label": None}
        given = {n: unknown.pop(n) for n in _CONVERSIONS if n in unknown and self._tabular}
        if unknown:
            raise TypeError(f"{type(self).__name__} has no option {next(iter(unknown))!r}")
        super().__init__(block_memory)
        self._entries = sources.parse(source)
        self._wanted_part = Wanted.parse(split, config, layout)
        self._asked_projection = self._projection = Projection.parse(columns, features, label)
        self._partitions = Partitions()
        self._files = Files(Options.parse(storage_options), cache)
        self._scan = blocking.SharedWork[_Opened]()
        self._opened: _Opened | None = None
        shared = snapshot(
            columns=self._projection.columns,
            features=self._projection.features,
            label=label,
            storage_options=storage_options,
            block_memory=block_memory,
            split=split,
            config=config,
            layout=layout,
        )
        self._saved_options = {name: value for name, value in shared.items() if value is not None}
        self._conversions = Conversions.parse(given, self._asked_projection)
        self._saved_options |= self._conversions.saved() if self._conversions else {}
        self._saved_options |= _media_options(given, self._conversions)

    @_Assignable
    def classes(self) -> list[Any] | None:
        """The label's classes in the order of their numbers, or None if it has none."""
        known = self._conversions and self._plan().classes
        return None if known is None else list(known)

    @_Assignable
    def categories(self) -> dict[Any, list[Any]]:
        """For each column in `categories=`, its values in the order of their numbers."""
        found = {} if self._conversions is None else self._plan().categories
        return {name: list(values) for name, values in found.items()}

    def _numbered_columns(self) -> Mapping[Any, Sequence[Any]]:
        if self._conversions is None:
            return {}
        return {"label": self._plan().classes or (), **self._plan().categories}

    def _plan(self) -> Plan:
        first = self._open_blocking().parts[0]
        assert isinstance(first, ConvertedPart)
        return first.plan

    def __repr__(self) -> str:
        return f"{type(self).__name__}({location_text(self._entries)})"

    def _known_outline(self) -> Outline:
        kind, source = type(self).__name__, location_text(self._entries)
        if self._opened is None:
            return Outline(kind, source)
        parts, blocks = self._opened
        # Not `fields()`, which reads some records where the format has no schema.
        choice = getattr(parts[0], "records", parts[0]).choice
        fields = None if choice is None else choice.fields
        return Outline(kind, source, blocks.length, fields, getattr(parts[0], "classes", None))

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the files again, which a cached index makes quick."""
        return {**vars(self), "_scan": blocking.SharedWork(), "_opened": None, "_cached": None}

    def _saved_arguments(self) -> tuple[Any, dict[str, Any]]:
        """The source, with absolute paths, and the options that make this dataset again."""
        return list(self._entries), dict(self._saved_options)

    def _has_versions(self) -> bool:
        return is_built_in(self)

    def _origin(self, vouched: bool) -> Origin:
        parts, blocks = self._open_blocking()
        # One entry tells it from other datasets, and stays the same when more are listed.
        first, options = min(self._entries), options_of_samples(self._saved_options)
        description = [self._format, type(self).__name__, first, options, self._files.server(first)]
        return PartsOrigin(description, parts, blocks.file_edges, vouched)

    def _open_part(self, file: File, first: Any) -> Part:
        """`first` is the dataset's first part, or None if this is to be it."""
        raise NotImplementedError

    def _open_first(self, files: Iterator[File]) -> Part:
        return self._open_part(next(files), None)

    def _settle(self, parts: Sequence[Any]) -> None:
        """Decide whatever depends on all the files."""

    def _open_for_stream(self, files: Iterator[File], first: Any) -> Part:
        """The next of the files. Without `first`, it may look into later ones too."""
        return self._open_first(files) if first is None else self._open_part(next(files), first)

    @classmethod
    def _claims(cls, name: str) -> bool:
        return cls._endings.search(name) is not None

    def _locate_files(self) -> list[str]:
        """It also finds the columns that their folders give, which are not sought in the files."""
        wanted, self._projection = self._wanted_part, self._unconverted()
        found = sources.find(self._files, self._entries, self._claims, self._format, wanted)
        if self._binds_partitions:
            self._partitions = Partitions(self._entries, found.of_all_splits, wanted.v1)
        elif self._tabular and not wanted.v1:
            self._partitions = Partitions(self._entries, found.of_all_splits)
            self._projection = partitioned.of_files(self._projection, self._partitions.kinds)
        return found.files

    def _with_partitions(self, part: Part) -> Part:
        asked, keys = self._unconverted(), self._partitions.kinds
        if self._binds_partitions or not keys or (asked.named and asked == self._projection):
            return part
        return partitioned.PartitionedPart(part, self._partitions.of(part.file.location), asked)

    def _unconverted(self) -> Projection:
        """The columns that the conversions start from."""
        asked = self._asked_projection
        return asked if self._conversions is None else self._conversions.of_files(asked)

    def _stored_classes(self, part: Any, column: Any) -> list[str] | None:
        """The names that a file has for the integers of a column, or of its one labelled column."""
        return None

    def _agreed_classes(self, parts: Sequence[Part], column: Any) -> list[str] | None:
        names = self._stored_classes(parts[0], column)
        for part in parts[1:] if names else ():
            if self._stored_classes(part, column) not in (None, names):
                raise ColumnError(
                    f"{part.file.name} has other class names than {parts[0].file.name}"
                )
        return names

    def _planned(self, parts: Sequence[Part], streamed: bool) -> Plan | None:
        if self._conversions is None:
            return None
        return Planner(
            self._conversions,
            self._asked_projection,
            self._files,
            self._saved_options,
            functools.partial(self._agreed_classes, parts),
            None if streamed else functools.partial(self._parts_with, parts),
        ).plan(parts)

    def _parts_with(self, parts: Sequence[Part], columns: list[Any]) -> Sequence[Part]:
        """So that a scan for classes doesn't read the images beside them."""
        if self._reads_whole_rows:
            return parts
        narrow = copy.copy(self)
        narrow._asked_projection, narrow._conversions = Projection(tuple(columns)), None
        return narrow._open_blocking().parts

    def _own_reader(self, context: ReadContext) -> Reader:
        return self._sized_for_media(super()._own_reader(context), context)

    def _sized_for_media(self, reader: Reader, context: ReadContext) -> Reader:
        media = self._conversions and self._plan().media
        if media and not context.timed and media.offset is media.duration is None:
            remote = locations.is_remote(media.root) if media.root else self._blocks().remote
            if remote and isinstance(reader, ThreadReader):
                reader.fix_size(_REMOTE_MEDIA_IN_A_HOP)
        return reader

    def _open_file(self, location: str) -> File:
        file = self._files.open(location, self._head_bytes)
        file.refuse_pointer()
        refuse_placeholder(file)
        return file

    async def open(self) -> None:
        if self._opened is None:
            await loops.run_on(blocking.io.loop, self._scan_once())

    async def close(self) -> None:
        await super().close()
        await self._files.close()

    def _open_blocking(self) -> _Opened:
        return self._opened or blocking.wait_for(self._scan_once())

    def _has_blocks(self) -> bool:
        return self._opened is not None

    def _blocks(self) -> Blocks:
        return self._open_blocking().blocks

    def _names_of_fields(self) -> list[Any]:
        parts = self._open_blocking().parts
        return next((part for part in parts if part.edges[-1]), parts[0]).fields()

    def _schema_of_samples(self) -> dict[Any, bool] | None:
        if not self._reads_by_loading():
            return None
        first = self._open_blocking().parts[0]
        if (choice := getattr(first, "records", first).choice) is None:
            return None
        media = first.media_columns()
        return {name: choice.stored_name(name) in media for name in choice.fields}

    def _fields_declared_media(self) -> Sequence[Any]:
        return self._conversions.media if self._conversions else ()

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        gains = not self._reads_whole_rows or self._fields_declared_media()
        return Narrowed(self, names) if gains and is_ours(type(self)) else self

    def _with_only_fields(self, names: Sequence[Any]) -> "FormatDataset":
        """The same samples, with these fields right and as few others read as can be. It blocks.

        The result may be yet to open, and shares this dataset's connections.
        """
        (parts, blocks), narrow = self._open_blocking(), copy.copy(self)
        choice = None if self._reads_whole_rows else parts[0].choice
        if choice is None and self._conversions and self._plan().media:
            parts = [cast("ConvertedPart", part).with_media_among(names) for part in parts]
            narrow._opened = _Opened(parts, _join(parts, blocks.remote))
            return narrow
        if choice is None or not set(names) < set(choice.fields):
            return self  # `Select` will say if one is missing
        label = ["label"] * (self._conversions is not None)  # `fill` goes on sparing its column
        narrow._asked_projection = narrow._projection = choice.narrowed([*names, *label])
        return narrow

    def _edges_of_files(self, length: int) -> Indices:
        return self._blocks().file_edges

    def _key_of_sample(self, index: int) -> str:
        parts, blocks = self._open_blocking()
        number = int(blocks.file_edges.searchsorted(index, "right")) - 1
        return parts[number].where(index - int(blocks.file_edges[number]))

    async def _scan_once(self) -> _Opened:
        if self._opened is None:
            self._opened = await self._scan.result(self._open_all)
        return self._opened

    async def _open_all(self) -> _Opened:
        found = await blocking.run(self._locate_files)
        first = await blocking.run(self._open_first, map(self._open_file, found))
        remote = any(map(locations.is_remote, found))
        parts, numbers = [first] * len(found), iter(range(len(found)))
        failures: dict[int, Exception] = {}

        def open_some() -> None:
            for number in numbers:
                try:
                    if number:
                        parts[number] = self._open_part(self._open_file(found[number]), first)
                    parts[number].index()
                    parts[number].file.head = b""
                except Exception as error:
                    failures[number] = error
                if failures:
                    return

        threads = min(len(found), _REMOTE_FILES_AT_ONCE if remote else usable_cores(1))
        await all_or_none([asyncio.create_task(blocking.run(open_some)) for _ in range(threads)])
        if failures:
            raise failures[min(failures)]
        await blocking.run(self._settle, parts)
        parts = list(map(self._with_partitions, parts))
        if self._conversions and (plan := await blocking.run(self._planned, parts, False)):
            parts = [ConvertedPart(part, plan) for part in parts]
        return _Opened(parts, _join(parts, remote))


def _media_options(given: Mapping[str, Any], conversions: Conversions | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if given.get("root") is not None:
        options["root"] = locations.normalise(given["root"])
    if "image_mode" in given:
        options["image_mode"] = arguments.choice("image_mode", given["image_mode"], IMAGE_MODES)
    if options and not (conversions and conversions.media):
        raise TypeError(f"{min(options)} is for the files that images=, audio= or video= names")
    return options


def _join(parts: list[Part], remote: bool) -> Blocks:
    file_edges = np.cumsum([0, *(part.edges[-1] for part in parts)])
    first_blocks = np.cumsum([0, *(len(part.edges) - 1 for part in parts)])
    edges = [part.edges[1:] + start for part, start in zip(parts, file_edges, strict=False)]
    direct = [part.direct for part in parts if part.direct is not None]
    return Blocks(
        np.concatenate([[0], *edges]),
        sum(part.nbytes for part in parts),
        functools.partial(_read_block, parts, first_blocks),
        remote,
        file_edges,
        direct if len(direct) == len(parts) else None,
        all(part.columnar for part in parts),
    )


def _read_block(parts: list[Part], first_blocks: Indices, number: int) -> Rows:
    part = int(first_blocks.searchsorted(number, "right")) - 1
    return parts[part].block(number - int(first_blocks[part]))
