"""A folder of images, with a subfolder for each class."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from aioloader import arguments
from aioloader.codecs.image import EXTENSIONS
from aioloader.formats.folders import ClassFolder, FolderIndex
from aioloader.sample import IMAGE_MODES, EncodedImage
from aioloader.storage.cache import DiskCache

_Index = FolderIndex  # pickles name it so


class ImageFolder(ClassFolder):
    """Samples are `{"image", "label"}`, or `{"image"}` where the folder has no subfolders.

    `root` is a path or a URL, and may hold a glob or braces.
    `classes` names the subfolders to use, in label order; by default, all of them, sorted.
    `classes=[]` takes every image under `root`, without labels. `image_mode` is "RGB", "L",
    "RGBA", or None for the values as stored.
    """

    _file_field, _file_nouns, _file_endings = "image", "images", EXTENSIONS

    def __init__(
        self,
        root: str | os.PathLike[str],
        classes: Iterable[str] | None = None,
        image_mode: str | None = "RGB",
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        super().__init__(root, classes, storage_options=storage_options, cache=cache)

    def _as_made(self) -> tuple[Any, dict[str, Any]]:
        source, options = super()._as_made()
        return source, options | {"image_mode": self.image_mode}

    def _encoded_file(self, data: bytes) -> EncodedImage:
        return EncodedImage(data, self.image_mode)
