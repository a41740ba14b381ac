"""A folder of images, with a subfolder for each class."""

import bisect
import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from aioloader import arguments
from aioloader.codecs.image import EXTENSIONS
from aioloader.datasets.blocking import BlockingDataset
from aioloader.errors import StorageError
from aioloader.runtime.threads import shared_pool
from aioloader.sample import IMAGE_MODES, EncodedImage
from aioloader.storage import local
from aioloader.storage.paths import PathList


class _Index(NamedTuple):
    paths: PathList
    classes: list[str]
    class_ends: list[int]


class ImageFolder(BlockingDataset):
    """Samples are `{"image", "label"}`, or `{"image"}` where the folder has no subfolders.

    `classes` names the subfolders to use, in label order; by default, all of them, sorted.
    `classes=[]` takes every image under `root`, without labels. `image_mode` is "RGB", "L",
    "RGBA", or None for the values as stored.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Iterable[str] | None = None,
        image_mode: str | None = "RGB",
    ) -> None:
        self.root = os.path.abspath(os.path.expanduser(os.fsdecode(root)))
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        self._chosen = None if classes is None else _class_names(classes)
        self._index: _Index | None = None
        self._scanning = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scanning": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _scanning=threading.Lock())

    def __repr__(self) -> str:
        return f"ImageFolder({self.root!r})"

    @property
    def classes(self) -> list[str]:
        """The class names, in label order."""
        return list(self._scanned().classes)

    def __len__(self) -> int:
        return len(self._scanned().paths)

    async def open(self) -> None:
        if self._index is None:
            await shared_pool.run(self._scanned)

    def _scanned(self) -> _Index:
        if self._index is None:
            with self._scanning:
                self._index = self._index or _scan(self.root, self._chosen)
        return self._index

    def _key_of_sample(self, index: int) -> str:
        return os.path.join(self.root, self._scanned().paths[index])

    def _load(self, index: int) -> dict[str, Any]:
        image = EncodedImage(local.read_file(self._key_of_sample(index)), self.image_mode)
        if class_ends := self._scanned().class_ends:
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


def _scan(root: str, chosen: list[str] | None) -> _Index:
    paths = PathList()

    def add_images_under(folder: str) -> None:
        for path in filter(_is_image, local.walk(root, folder)):
            paths.append(path)

    folders, files = local.list_folder(root)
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
