"""`CocoDataset`."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader import arguments, extras
from aioloader.caching.origins import options_of_samples
from aioloader.codecs.coco_masks import EncodedMasks
from aioloader.codecs.image import EncodedImage
from aioloader.datasets.files import FileDataset
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.display.outline import Outline, location_text
from aioloader.formats.coco.index import CocoIndex, Request
from aioloader.formats.coco.pictures import Exif, as_annotated
from aioloader.formats.folder_fields import FolderFields
from aioloader.formats.shared.saved_options import snapshot
from aioloader.runtime import blocking, loops
from aioloader.runtime.threads import shared_pool
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.files import Files
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.targets import Boxes, Keypoints

_HEAD_BYTES = 4096
_NEED_THE_FILE = ("image", "masks")


class CocoDataset(FileDataset[CocoIndex]):
    """Samples are `{"image", "boxes", "labels", "iscrowd", "image_id"}`, one for each image.

    Args:
        annotations: The path or URL of a JSON file in COCO's format.
        root: The path or URL of the folder from which its file names start.
        masks: Whether to add `"masks"`, an `al.Mask` with a plane for each object.
        keypoints: Whether to add `"keypoints"`, an `al.Keypoints` of shape (N, K, 3).
        classes: The categories to keep: their names in label order, or a dict from labels to
            names. By default all are kept, and a label is the file's `category_id`.
        exif: "apply" if the images were annotated after turning them by their EXIF orientation,
            and "ignore" if before. By default a turned image fails unless its size tells.
        image_mode: "RGB", "L", "RGBA", or None for the values as stored.
    """

    def __init__(
        self,
        annotations: str | os.PathLike[str],
        root: str | os.PathLike[str],
        masks: bool = False,
        keypoints: bool = False,
        *,
        classes: Iterable[str] | Mapping[int, str] | None = None,
        exif: Exif = None,
        image_mode: str | None = "RGB",
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        self.annotations, self.root = locations.normalise(annotations), locations.normalise(root)
        if self.root.lower().endswith(".json") and not self.annotations.lower().endswith(".json"):
            raise ValueError("CocoDataset takes the annotation file first, and then the root")
        self._request = Request(
            self.root,
            arguments.flag("masks", masks),
            arguments.flag("keypoints", keypoints),
            None if classes is None else _chosen_classes(classes),
        )
        if masks:
            extras.check("pycocotools", "coco", "masks=True")
        self._exif = arguments.choice("exif", exif, ("apply", "ignore", None))
        self.image_mode = arguments.choice("image_mode", image_mode, IMAGE_MODES)
        super().__init__(Options.parse(storage_options), cache, locations.is_remote(self.root))
        self._saved_options = snapshot(
            root=self.root,
            masks=masks,
            keypoints=keypoints,
            classes=self._request.classes,
            exif=exif,
            image_mode=image_mode,
            storage_options=storage_options,
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({location_text([self.annotations])})"

    def __len__(self) -> int:
        return len(self._indexed())

    @property
    def classes(self) -> dict[int, str]:
        """The name of each label."""
        return dict(self._indexed().classes)

    def _saved_arguments(self) -> tuple[Any, dict[str, Any]]:
        return self.annotations, dict(self._saved_options)

    def _fields(self) -> list[Any]:
        extra = ["keypoints"] * self._request.keypoints + ["masks"] * self._request.masks
        return ["image", "boxes", "labels", "iscrowd", "image_id", *extra]

    def _known_outline(self) -> Outline:
        outline = Outline(
            type(self).__name__, location_text([self.annotations]), None, self._fields()
        )
        if (index := self._index) is None:
            return outline
        return outline._replace(length=len(index), classes=list(index.classes.values()))

    def _names_of_fields(self) -> list[Any]:
        return self._fields() if self._reads_by_loading() else super()._names_of_fields()

    def _schema_of_samples(self) -> dict[Any, bool] | None:
        if not self._reads_by_loading():
            return None
        return {name: name in _NEED_THE_FILE for name in self._fields()}

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        narrows = is_ours(type(self)) and not any(name in _NEED_THE_FILE for name in names)
        return FolderFields(self, names) if narrows else self

    async def _make_index(self, storage: Storage) -> CocoIndex:
        files = Files(storage.options, self._file_storage.cache)
        try:
            return await blocking.run(
                lambda: CocoIndex(files.open(self.annotations, _HEAD_BYTES), self._request)
            )
        finally:
            await files.close()

    def _location_of(self, index: int) -> str:
        return self._indexed().locations[index]

    def _listed_fields(self, index: int) -> dict[Any, Any]:
        """What is known of a sample without reading its image."""
        found = self._indexed()
        rows = found.rows_of(index)
        fields = {
            "boxes": Boxes(found.boxes_of(rows)),
            "labels": found.labels[rows],
            "iscrowd": found.crowds[rows].astype(np.int64),
            "image_id": found.id_of(index),
        }
        if found.keypoints is not None:
            fields["keypoints"] = Keypoints(found.keypoints_of(rows))
        return fields

    def _sample_from(self, index: int, data: bytes) -> dict[str, Any]:
        found, encoded = self._indexed(), EncodedImage(data, self.image_mode)
        image, size = as_annotated(encoded, found.sizes[index].tolist(), self._exif, found.name)
        sample = {"image": image, **self._listed_fields(index)}
        if found.segmentations is not None:
            rows = found.rows_of(index)
            sample["masks"] = EncodedMasks(found.segmentations.array_of(rows), len(rows), *size)
        return sample

    async def _load_remote(self, index: int) -> Any:
        data = await loops.run_on(loops.background.loop, self._read_remote(index))
        return await shared_pool.run(self._sample_from, index, data)  # a header may need Pillow

    def _description(self) -> object:
        options = options_of_samples(self._saved_options)
        return ["CocoDataset", self.annotations, options, self._file_storage.server(self.root)]

    def _parts_of(self, index: int) -> tuple[Sequence[str], str]:
        """An edit to the annotations outdates only the images that it concerns."""
        found = self._indexed()
        rows = found.rows_of(index)
        arrays = found.sizes[index], found.boxes[rows], found.labels[rows], found.crowds[rows]
        digest = hashlib.blake2b(b"".join(array.tobytes() for array in arrays), digest_size=16)
        for texts in (found.segmentations, found.keypoints):
            digest.update(b"" if texts is None else texts.array_of(rows))
        rest = f"{found.id_of(index)!r} {found.keypoint_count} {digest.hexdigest()}"
        return (self._location_of(index),), rest


def _chosen_classes(classes: Iterable[str] | Mapping[int, str]) -> dict[int, str]:
    pairs = classes.items() if isinstance(classes, Mapping) else enumerate(classes)
    chosen = {arguments.integer("a label in classes", label): name for label, name in pairs}
    if isinstance(classes, str) or not all(isinstance(name, str) for name in chosen.values()):
        raise TypeError(f"classes must be a list of names, or a dict of them, not {classes!r}")
    if not chosen or len(set(chosen.values())) < len(chosen):
        raise ValueError(f"classes must name some categories, each once, not {classes!r}")
    return chosen
