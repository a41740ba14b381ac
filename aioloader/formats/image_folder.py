"""A folder of images, with a subfolder for each class."""

import bisect
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.codecs.image import EXTENSIONS
from aioloader.datasets.files import FileDataset
from aioloader.errors import StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.sample import IMAGE_MODES, EncodedImage
from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.options import Options
from aioloader.storage.paths import PathList
from aioloader.storage.router import Storage
from aioloader.storage.trees import Tree, open_tree


class _Index(NamedTuple):
    paths: PathList
    classes: list[str]
    class_ends: list[int]
    start: str | None = None
    """The folder that the paths start from, where the root is a pattern."""


class ImageFolder(FileDataset[_Index]):
    """Samples are `{"image", "label"}`, or `{"image"}` where the folder has no subfolders.

    `root` is a path or a URL, and may hold a glob or braces.
    `classes` names the subfolders to use, in label order; by default, all of them, sorted.
    `classes=[]` takes every image under `root`, without labels. `image_mode` is "RGB", "L",
    "RGBA", or None for the values as stored.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Iterable[str] | None = None,
        image_mode: str | None = "RGB",
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        self.root = locations.normalise(root)
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        self._chosen = None if classes is None else _class_names(classes)
        super().__init__(Options.parse(storage_options), cache, locations.is_remote(self.root))

    def __repr__(self) -> str:
        return f"ImageFolder({locations.shown(self.root)!r})"

    @property
    def classes(self) -> list[str]:
        """The class names, in label order."""
        return list(self._indexed().classes)

    def __len__(self) -> int:
        return len(self._indexed().paths)

    async def _make_index(self, storage: Storage) -> _Index:
        tree = await open_tree(storage, self.root, _is_image)
        index = await shared_pool.run(_scan, tree, locations.shown(self.root), self._chosen)
        return index if tree.root == self.root else index._replace(start=tree.root)

    def _location_of(self, index: int) -> str:
        paths, _, _, start = self._indexed()
        return locations.join(start or self.root, paths[index])

    def _sample_from(self, index: int, data: bytes) -> dict[str, Any]:
        image = EncodedImage(data, self.image_mode)
        if class_ends := self._indexed().class_ends:
            return {"image": image, "label": bisect.bisect_right(class_ends, index)}
        return {"image": image}


def _class_names(classes: Iterable[str]) -> list[str]:
    names = list(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of folder names, not {classes!r}")
    if len(set(names)) != len(names):
        raise ValueError(f"classes names a folder twice: {names}")
    return names


def _is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def _scan(tree: Tree, root: str, chosen: list[str] | None) -> _Index:
    paths = PathList()

    def add_images_under(folder: str) -> None:
        for path in filter(_is_image, tree.walk(folder)):
            paths.append(path)

    folders, files = tree.top()
    loose = sum(map(_is_image, files))
    del files
    classes, class_ends, present = folders if chosen is None else chosen, [], set(folders)
    for name in classes:
        if name in present:  # a validation set may lack a class, whose label must stay reserved
            add_images_under(name)
        class_ends.append(len(paths))

    if not paths and not chosen:
        classes, class_ends = [], []
        add_images_under("")
    elif loose and chosen is None:
        warnings.warn(
            f"{loose} images lie directly in {root}, beside its class folders, and are left out. "
            "Move them into a class, or pass classes=[] to take all images without labels.",
            stacklevel=2,
        )
    missing = [name for name in classes if name not in present]
    if not paths:
        where = f"{root} under the folders {chosen}" if chosen else root
        raise StorageError(f"found no images in {where}. Looked for {' '.join(EXTENSIONS)}")
    if missing and (unused := sorted(present.difference(classes))):
        warnings.warn(
            f"{root} has no folder for the classes {missing[:5]}, and its folders {unused[:5]} are "
            "not among the classes. Is a name misspelt?",
            stacklevel=2,
        )
    return _Index(paths, classes, class_ends)
