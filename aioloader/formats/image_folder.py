"""A folder of images, with a subfolder for each class."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from aioloader import arguments
from aioloader.codecs.image import EXTENSIONS, EncodedImage
from aioloader.formats.folders import ClassFolder
from aioloader.sample import IMAGE_MODES
from aioloader.storage.cache import DiskCache


class ImageFolder(ClassFolder):
    """Samples are `{"image", "label"}`, or `{"image"}` where the folder has no subfolders.

    `root` is the path or URL of a folder or a zip, and may hold a glob or braces.
    `classes` names the subfolders to use, in label order; by default, all of them, sorted.
    `classes=[]` takes every image under `root`, without labels. `image_mode` is "RGB", "L",
    "RGBA", or None for the values as stored.

    `split` and `config` choose a part of a folder that has several. The rows of a `metadata.jsonl`,
    `.csv` or `.parquet` are the samples, unless `classes` is given or `metadata` is False; a dict
    holds options for its reader. `layout` is for `from_json`. docs/folders.md has the rules.
    With `paths`, each sample also has its file's `"path"`.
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
        split: str | None = None,
        config: str | None = None,
        metadata: bool | Mapping[str, Any] = True,
        layout: Literal["auto", "v1"] = "auto",
        paths: bool = False,
    ) -> None:
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        super().__init__(
            root,
            classes,
            storage_options=storage_options,
            cache=cache,
            split=split,
            config=config,
            metadata=metadata,
            layout=layout,
            paths=paths,
        )
        self._saved_options["image_mode"] = image_mode

    def _encoded_file(self, data: bytes) -> EncodedImage:
        return EncodedImage(data, self.image_mode)
