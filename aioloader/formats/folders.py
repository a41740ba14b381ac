"""A folder with a file for each sample, labelled by its subfolders or by metadata."""

import asyncio
import bisect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from aioloader import arguments
from aioloader.caching.keys import describe
from aioloader.caching.origins import options_of_samples, versions_read
from aioloader.codecs import audio, image
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.datasets.files import FileDataset
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.display.outline import Outline, location_text
from aioloader.formats import folder_scan
from aioloader.formats.folder_fields import FolderFields
from aioloader.formats.folder_scan import FolderIndex
from aioloader.formats.layout.wanted import LayoutError, Wanted
from aioloader.formats.metadata import files_in, with_contents
from aioloader.formats.shared import sources
from aioloader.formats.shared.saved_options import snapshot
from aioloader.formats.zip.folders import ZipFiles, fetch_member, read_members
from aioloader.runtime import blocking, loops
from aioloader.sample import Encoded
from aioloader.stages.replies import unwrap
from aioloader.storage import local, locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.interface import Info
from aioloader.storage.options import Options
from aioloader.storage.router import Storage


class ClassFolder(FileDataset[FolderIndex]):
    _file_field: ClassVar[str]
    _file_nouns: ClassVar[str]
    _file_endings: ClassVar[tuple[str, ...]]
    _listed_roots: tuple[str, ...] | None = None
    _gives_paths = False

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Iterable[str] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
        split: str | None = None,
        config: str | None = None,
        metadata: bool | Mapping[str, Any] = True,
        layout: Literal["auto", "v1"] = "auto",
        paths: bool = False,
    ) -> None:
        self._gives_paths = arguments.flag("paths", paths)
        self.root = locations.normalise(root)
        if not isinstance(metadata, Mapping):
            metadata = arguments.flag("metadata", metadata)
        self._scan_request = folder_scan.Request(
            self._file_field,
            self._file_nouns,
            self._file_endings,
            None if classes is None else _class_names(classes),
            Wanted.parse(split, config, layout),
            dict(metadata) if isinstance(metadata, Mapping) else {} if metadata else None,
        )
        super().__init__(Options.parse(storage_options), cache, locations.is_remote(self.root))
        self._saved_options = snapshot(
            classes=self._scan_request.classes,
            storage_options=storage_options,
            split=split,
            config=config,
            metadata=metadata,
            layout=layout,
        )
        if paths:  # only then, so that folder caches keep their keys
            self._saved_options["paths"] = True

    @classmethod
    def _of(cls, entries: Sequence[str], **options: Any) -> Self:
        """Over several folders, patterns or files."""
        if len(set(map(locations.is_remote, entries))) > 1:
            raise ValueError("the files must all be local or all remote. al.concat joins datasets")
        dataset = cls(entries[0], **options)
        dataset._listed_roots = tuple(entries)
        return dataset

    @classmethod
    def _claims(cls, name: str) -> bool:
        return name.lower().endswith(cls._file_endings)

    def _saved_arguments(self) -> tuple[Any, dict[str, Any]]:
        return self._listed_roots or self.root, dict(self._saved_options)

    def _encoded_file(self, data: bytes) -> Encoded:
        raise NotImplementedError

    def _in_parts(self, location: str) -> Encoded | None:
        """For a file that is not to be read whole. It does no I/O for a remote one."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({location_text([self.root])})"

    @property
    def classes(self) -> list[str]:
        """The class names, in label order."""
        return list(self._indexed().classes)

    def _known_outline(self) -> Outline:
        kind, source = type(self).__name__, location_text(self._listed_roots or [self.root])
        if (index := self._index) is None:
            return Outline(kind, source, classes=self._scan_request.classes)
        fields = _fields(self._file_field, index, self._gives_paths)
        return Outline(kind, source, len(index.paths), fields, index.classes)

    def __len__(self) -> int:
        return len(self._indexed().paths)

    def _names_of_fields(self) -> list[Any]:
        if not self._reads_by_loading():
            return super()._names_of_fields()
        return _fields(self._file_field, self._indexed(), self._gives_paths)

    def _schema_of_samples(self) -> dict[Any, bool] | None:
        if not self._reads_by_loading():
            return None
        rows = self._indexed().rows
        media = {self._file_field} if rows is None else rows.media
        return {name: name in media for name in self._names_of_fields()}

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        narrows = is_ours(type(self)) and self._file_field not in names
        return FolderFields(self, names) if narrows else self

    def _listed_fields(self, index: int) -> dict[Any, Any]:
        """What is known of a sample without reading a file. A row's media are still locations."""
        found = self._indexed()
        fields = {} if found.rows is None else found.rows[index]
        if found.rows is None and found.labels:
            fields["label"] = found.labels[bisect.bisect_right(found.ends, index)]
        if self._gives_paths:
            fields["path"] = self._key_of_sample(index)
        return fields

    def _check_state_of_version_1(self) -> None:
        """Such a state counts the files in the order of their paths."""
        if self._indexed().reordered:
            raise ValueError(
                f"the state was saved when the metadata of {self!r} was not read, and its rows are "
                "in another order than the files. Pass metadata=False to resume it"
            )

    async def _make_index(self, storage: Storage) -> FolderIndex:
        files, entries = ZipFiles(self._file_storage), self._listed_roots
        try:
            index = await blocking.run(
                folder_scan.scan, files, entries or [self.root], self._scan_request
            )
        finally:
            await files.close()
        if self._gives_paths and index.rows is not None and "path" in index.rows.fields:
            raise LayoutError(
                f'paths=True would overwrite the column "path" in the metadata of {self!r}'
            )
        return index

    def _location_of(self, index: int) -> str:
        found = self._indexed()
        return locations.join(found.start, found.paths[index])

    def _sample_from(self, index: int, data: bytes) -> dict[str, Any]:
        return {self._file_field: self._encoded_file(data), **self._listed_fields(index)}

    def _description(self) -> object:
        first, options = min(self._listed_roots or [self.root]), self._saved_options
        server = self._file_storage.server(first)
        return [type(self).__name__, first, options_of_samples(options), server]

    def _parts_of(self, index: int) -> tuple[Sequence[str], str]:
        if (found := self._indexed()).rows is not None:
            places = map(found.zips.file_of, files_in(row := found.rows[index]))
            return list(places), describe(row)
        label = found.labels[bisect.bisect_right(found.ends, index)] if found.labels else None
        location = self._location_of(index)
        if zipped := found.zips.find(location):
            return (zipped[0].file.location,), f"{label} {zipped[1]}"
        return (location,), str(label)

    def _has_a_file_each(self) -> bool:
        return self._indexed().rows is None

    def _load(self, index: int) -> Any:
        if self._indexed().rows is None:
            location = self._location_of(index)
            value = self._in_parts(location) or self._encoded_file(self._read_local(location))
            return {self._file_field: value, **self._listed_fields(index)}
        return self._sample_from_row(self._listed_fields(index), self._read_local)

    def _read_local(self, location: str) -> bytes:
        member = self._indexed().zips.member(location)
        return local.read_file(location) if member is None else member.read()

    def _read_files(self, places: Sequence[str]) -> Sequence[bytes | None]:
        if zips := self._indexed().zips:
            return read_members(list(map(zips.member, places)))
        return super()._read_files(places)

    async def _read_location(self, location: str) -> bytes:
        if (member := self._indexed().zips.member(location)) is None:
            return await super()._read_location(location)
        if (heard := versions_read.get()) is not None:
            file = member.archive.file
            heard[file.location] = Info(file.size, file.version)
        return await fetch_member(self._file_storage, member)

    async def _load_remote(self, index: int) -> Any:
        if self._indexed().rows is None:
            if link := self._in_parts(self._location_of(index)):
                return {self._file_field: link, **self._listed_fields(index)}
            return await super()._load_remote(index)
        row = self._listed_fields(index)
        places = [str(place) for place in files_in(row) if not self._in_parts(place)]

        async def read() -> list[Any]:
            reads = map(self._read_location, places)
            return await asyncio.gather(*reads, return_exceptions=True)

        found = dict(zip(places, await loops.run_on(loops.background.loop, read()), strict=True))
        return self._sample_from_row(row, lambda location: unwrap(found[location]))

    def _sample_from_row(self, row: dict[Any, Any], read: Callable[[str], bytes]) -> Any:
        """A row may name a clip beside an image."""

        def encoded(location: str) -> Encoded:
            if in_parts := self._in_parts(str(location)):
                return in_parts
            name, data = sources.name_of(location), read(location)
            if self._claims(name) or not name.endswith(image.EXTENSIONS + audio.EXTENSIONS):
                return self._encoded_file(data)
            return EncodedAudio(data) if name.endswith(audio.EXTENSIONS) else EncodedImage(data)

        return with_contents(row, encoded)


def _fields(field: str, index: FolderIndex, paths: bool) -> list[Any]:
    own = [field] + ["label"] * bool(index.labels) if index.rows is None else index.rows.fields
    return [*own, *["path"] * paths]


def _class_names(classes: Iterable[str]) -> list[str]:
    names = list(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of folder names, not {classes!r}")
    if len(set(names)) != len(names):
        raise ValueError(f"classes names a folder twice: {names}")
    return names
