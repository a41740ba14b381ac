"""A folder with a file for each sample, and a subfolder for each class."""

import bisect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from aioloader.datasets.files import FileDataset
from aioloader.datasets.outlines import known_of
from aioloader.display.outline import Outline, location_text
from aioloader.errors import StorageError
from aioloader.formats.shared import sources
from aioloader.formats.shared.making import Remembering
from aioloader.runtime.threads import shared_pool
from aioloader.sample import Encoded
from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.options import Options
from aioloader.storage.paths import PathList
from aioloader.storage.patterns import split_pattern
from aioloader.storage.router import Storage
from aioloader.storage.trees import Tree, open_tree


class FolderIndex(NamedTuple):
    paths: PathList
    classes: list[str]
    class_ends: list[int]
    start: str | None = None
    """The folder that the paths start from, where that is not the root."""


class ClassFolder(Remembering, FileDataset[FolderIndex]):
    _file_field: ClassVar[str]
    _file_nouns: ClassVar[str]
    _file_endings: ClassVar[tuple[str, ...]]
    _listed_roots: tuple[str, ...] | None = None

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Iterable[str] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        self.root = locations.normalise(root)
        self._chosen = None if classes is None else _class_names(classes)
        super().__init__(Options.parse(storage_options), cache, locations.is_remote(self.root))

    @classmethod
    def _of(cls, entries: Sequence[str], **options: Any) -> Self:
        """Files that are named one by one, or several folders or patterns, have no classes."""
        if len(set(map(locations.is_remote, entries))) > 1:
            raise ValueError("the files must all be local or all remote. al.concat joins datasets")
        dataset = cls(entries[0], **options)
        dataset._listed_roots = tuple(entries)
        return dataset

    @classmethod
    def _claims(cls, name: str) -> bool:
        return name.lower().endswith(cls._file_endings)

    def _as_made(self) -> tuple[Any, dict[str, Any]]:
        return self._listed_roots or self.root, self._given() | {"classes": self._chosen}

    def _encoded_file(self, data: bytes) -> Encoded:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({location_text([self.root])})"

    @property
    def classes(self) -> list[str]:
        """The class names, in label order."""
        return list(self._indexed().classes)

    def __len__(self) -> int:
        return len(self._indexed().paths)

    def _names_of_fields(self) -> list[Any]:
        if not self._reads_by_loading():
            return super()._names_of_fields()
        return [self._file_field] + ["label"] * bool(self._indexed().class_ends)

    async def _make_index(self, storage: Storage) -> FolderIndex:
        entries = self._listed_roots
        if entries and (len(entries) > 1 or not (await split_pattern(storage, self.root))[1]):
            paths = PathList()
            for location in await sources.find(storage, entries, self._claims, self._file_field):
                paths.append(location)
            return FolderIndex(paths, [], [], "")
        tree = await open_tree(storage, self.root, self._claims)
        index = await shared_pool.run(_scan, tree, locations.shown(self.root), self._chosen, self)
        return index if tree.root == self.root else index._replace(start=tree.root)

    def _location_of(self, index: int) -> str:
        paths, _, _, start = self._indexed()
        return locations.join(self.root if start is None else start, paths[index])

    def _sample_from(self, index: int, data: bytes) -> dict[str, Any]:
        sample: dict[str, Any] = {self._file_field: self._encoded_file(data)}
        if class_ends := self._indexed().class_ends:
            sample["label"] = bisect.bisect_right(class_ends, index)
        return sample


@known_of.register
def _outline(dataset: ClassFolder) -> Outline:
    kind, source = type(dataset).__name__, location_text(dataset._listed_roots or [dataset.root])
    if (index := dataset._index) is None:
        return Outline(kind, source, classes=dataset._chosen)
    fields = [dataset._file_field] + ["label"] * bool(index.class_ends)
    return Outline(kind, source, len(index.paths), fields, index.classes)


def _class_names(classes: Iterable[str]) -> list[str]:
    names = list(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of folder names, not {classes!r}")
    if len(set(names)) != len(names):
        raise ValueError(f"classes names a folder twice: {names}")
    return names


def _scan(tree: Tree, root: str, chosen: list[str] | None, kind: ClassFolder) -> FolderIndex:
    paths = PathList()

    def add_files_under(folder: str) -> None:
        for path in filter(kind._claims, tree.walk(folder)):
            paths.append(path)

    folders, files = tree.top()
    loose = sum(map(kind._claims, files))
    del files
    classes, class_ends, present = folders if chosen is None else chosen, [], set(folders)
    for name in classes:
        if name in present:  # a validation set may lack a class, whose label must stay reserved
            add_files_under(name)
        class_ends.append(len(paths))

    if not paths and not chosen:
        classes, class_ends = [], []
        add_files_under("")
    elif loose and chosen is None:
        warnings.warn(
            f"{loose} {kind._file_nouns} lie directly in {root}, beside its class folders, and "
            "are left out. Move them into a class, or pass classes=[] to take all without labels.",
            stacklevel=2,
        )
    missing = [name for name in classes if name not in present]
    if not paths:
        where = f"{root} under the folders {chosen}" if chosen else root
        raise StorageError(
            f"found no {kind._file_nouns} in {where}. Looked for {' '.join(kind._file_endings)}"
        )
    if missing and (unused := sorted(present.difference(classes))):
        warnings.warn(
            f"{root} has no folder for the classes {missing[:5]}, and its folders {unused[:5]} are "
            "not among the classes. Is a name misspelt?",
            stacklevel=2,
        )
    return FolderIndex(paths, classes, class_ends)
