"""The images and objects of a COCO file, in arrays."""

import warnings
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from aioloader.errors import FormatError
from aioloader.formats.coco import annotations
from aioloader.formats.coco.annotations import Annotation, Category, Document, Id, Image, key_of
from aioloader.sample import Array, Indices
from aioloader.storage import locations
from aioloader.storage.files import File
from aioloader.storage.paths import PathList

_NO_BOX = [np.nan] * 4
_LEFT_OUT = -(2**63)
_LONGEST_ID = 18
_EMPTY = (b"null", b"[]", b"[[]]", b"{}")
_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)


class Request(NamedTuple):
    root: str
    masks: bool
    keypoints: bool
    classes: Mapping[int, str] | None


class Texts:
    """A piece of JSON for each object, in one buffer. It is parsed when a sample needs it."""

    def __init__(self) -> None:
        self._text, self._offsets = bytearray(), array("q", [0])
        self.longest = b"null"

    def extend(self, pieces: Sequence[Any]) -> None:
        self._offsets.frombytes((np.cumsum([*map(len, pieces)]) + len(self._text)).tobytes())
        self._text += b"".join(pieces)
        self.longest = bytes(max(self.longest, *pieces, key=len))

    def __getitem__(self, row: int) -> bytearray:
        return self._text[self._offsets[row] : self._offsets[row + 1]]

    def array_of(self, rows: Indices) -> bytes:
        return b"[%b]" % b",".join(map(self.__getitem__, rows.tolist()))

    @property
    def is_blank(self) -> bool:
        return b"".join(self.longest.split()) in _EMPTY


class CocoIndex:
    """Objects are in the file's order, and `rows_of` gives those of an image. Making it blocks."""

    def __init__(self, file: File, request: Request) -> None:
        document, self.name = annotations.read_document(file), file.name
        self._read_images(document.images, request.root)
        labels = _Labels(document.categories or [], request.classes, self.name)
        self.classes = labels.classes
        self.segmentations = Texts() if request.masks else None
        self.keypoints = Texts() if request.keypoints else None
        owners = self._read_objects(document, labels)
        self._check_objects(owners)
        self.keypoint_count = self._count_keypoints(document.categories or [])
        owners[self.labels == _LEFT_OUT] = -1
        self._order = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[self._order], np.arange(len(self) + 1))

    def __len__(self) -> int:
        return len(self.locations)

    def rows_of(self, image: int) -> Indices:
        return self._order[self._starts[image] : self._starts[image + 1]]

    def id_of(self, image: int) -> int | str:
        return self._ids[image] if isinstance(self._ids, PathList) else int(self._ids[image])

    def _read_images(self, images: Sequence[Image], root: str) -> None:
        self.locations = PathList()
        for place, image in enumerate(images):
            if not image.path:
                raise FormatError(f'{self.name}, images[{place}]: it has no "file_name"')
            self.locations.append(locations.under(root, image.path, self.name))
        sizes = [(image.height or 0, image.width or 0) for image in images]
        self.sizes = np.array(sizes, np.float64).reshape(-1, 2)
        """0 where the file doesn't say."""
        keys = [key_of(image.id) for image in images]
        self._ids: Array | PathList = PathList()
        if all(map(_is_number, keys)) and not any(isinstance(i.id, str) for i in images):
            self._ids = np.array([*map(int, keys)], np.int64)
        else:
            for key in keys:
                self._ids.append(key)

    def _read_objects(self, document: Document, labels: "_Labels") -> Indices:
        """Gives each object's image, or -1."""
        places = _places_of([image.id for image in document.images], "images", self.name)
        count = len(document.annotations or ())
        owners, self.labels = np.empty(count, np.int64), np.empty(count, np.int64)
        self.boxes, self.crowds = np.empty((count, 4), np.float32), np.empty(count, np.bool_)
        start = 0
        for found in annotations.annotations_in(document, self.name):
            rows = slice(start, start := start + len(found))
            owners[rows] = [places.get(key_of(one.image_id), -1) for one in found]
            self.labels[rows] = [labels[one.category_id] for one in found]
            self.crowds[rows] = [bool(one.iscrowd) for one in found]
            self.boxes[rows] = _corners(found)
            if self.segmentations is not None:
                self.segmentations.extend([one.segmentation for one in found])
            if self.keypoints is not None:
                self.keypoints.extend([one.keypoints for one in found])
        return owners

    def _check_objects(self, owners: Indices) -> None:
        if not len(owners):
            return
        if len(strays := np.flatnonzero(owners < 0)) == len(owners):
            raise FormatError(f'{self.name}: no annotation has an image_id that is in "images"')
        if np.isnan(self.boxes).all():
            raise FormatError(f'{self.name}: no annotation has a "bbox" of x, y, width and height')
        if self.segmentations is not None and self.segmentations.is_blank:
            raise FormatError(f"{self.name} has no segmentations. Leave out masks=True")
        if len(strays):
            warnings.warn(
                f"{self.name}: {len(strays):,} annotations, from annotations[{strays[0]}] on, have "
                'an image_id that is not in "images", and are left out',
                stacklevel=1,
            )

    def _count_keypoints(self, categories: Sequence[Category]) -> int:
        if self.keypoints is None:
            return 0
        if len(self.labels) and self.keypoints.is_blank:
            raise FormatError(
                f"{self.name} has no keypoints. Give a file such as person_keypoints_val2017.json, "
                "or leave out keypoints=True"
            )
        named = max((len(category.keypoints or ()) for category in categories), default=0)
        if named or not len(self.labels):
            return named
        return max(self.keypoints[row].count(b",") + 1 for row in range(len(self.labels))) // 3

    def keypoints_of(self, rows: Indices) -> Array:
        """An object with fewer points than others, or with none, gets invisible ones."""
        assert self.keypoints is not None
        points = np.zeros((len(rows), self.keypoint_count * 3), np.float32)
        for own, row in zip(points, rows.tolist(), strict=True):
            try:
                numbers = _NUMBERS.decode(self.keypoints[row]) or []
                if len(numbers) % 3 or len(numbers) > len(own):
                    raise ValueError(f"there are {len(numbers)} numbers")
            except ValueError as error:
                raise FormatError(
                    f'{self.name}, annotations[{row}]: "keypoints" must have x, y and a visibility '
                    f"for each of {self.keypoint_count} points: {error}"
                ) from None
            own[: len(numbers)] = numbers
        return points.reshape(len(rows), self.keypoint_count, 3)

    def boxes_of(self, rows: Indices) -> Array:
        boxes = self.boxes[rows]
        if len(bad := rows[np.isnan(boxes[:, 0])]):
            raise FormatError(
                f'{self.name}, annotations[{bad[0]}]: "bbox" must be x, y, and a width and a '
                "height that are not negative"
            )
        return boxes


class _Labels(dict[Id, int]):
    """The label for each spelling of a category's id, found when it is first met."""

    def __init__(
        self, categories: Sequence[Category], chosen: Mapping[int, str] | None, name: str
    ) -> None:
        self._name = name
        places = _places_of([category.id for category in categories], "categories", name)
        names = {key: key_of(categories[n].name or key) for key, n in places.items()}
        self._are_ids = chosen is None and all(map(_is_number, places))
        if chosen is None:
            self._known = {key: int(key) for key in places} if self._are_ids else places
            self.classes = dict(sorted((self._known[key], names[key]) for key in places))
            return
        self.classes, labels = dict(chosen), {text: label for label, text in chosen.items()}
        self._known = {key: labels.get(text, _LEFT_OUT) for key, text in names.items()}
        if missing := sorted(labels.keys() - names.values()):
            message = f"{name} has no category named {missing}"
            if len(missing) == len(labels):
                raise FormatError(f"{message}. Its first are {list(names.values())[:10]}")
            warnings.warn(message, stacklevel=1)

    def __missing__(self, given: Id) -> int:
        if (label := self._known.get(key := key_of(given))) is None:
            message = (
                f'{self._name} has objects of the category {given!r}, which "categories" lacks'
            )
            if not (self._are_ids and _is_number(key)):
                raise FormatError(message)
            if self._known:
                warnings.warn(message, stacklevel=1)
            label = int(key)
        return self.setdefault(given, label)


def _is_number(key: str) -> bool:
    digits = key.removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) <= _LONGEST_ID


def _places_of(ids: Sequence[Id], section: str, name: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, given in enumerate(ids):
        if (first := places.setdefault(key_of(given), place)) != place:
            raise FormatError(
                f"{name}: {section}[{first}] and {section}[{place}] both have the id {given!r}"
            )
    return places


def _corners(found: Sequence[Annotation]) -> Array:
    """NaN for a box that is missing or malformed, which fails only its own image."""
    boxes = np.array([one.bbox if one.bbox and len(one.bbox) == 4 else _NO_BOX for one in found])
    is_sound = (boxes[:, 2:] >= 0).all(axis=1) & (abs(boxes) < 2**31).all(axis=1)
    boxes[~is_sound] = np.nan
    boxes[:, 2:] += boxes[:, :2]
    return boxes
