"""A COCO annotation file, parsed a few thousand objects at a time."""

import codecs
import json
from collections.abc import Iterator
from typing import TypeAlias

import msgspec

from aioloader.errors import FormatError
from aioloader.runtime import blocking
from aioloader.storage import contents
from aioloader.storage.files import File

Id: TypeAlias = int | float | str

_NULL = msgspec.Raw(b"null")
_AT_ONCE = 4096


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    height: int | None = None
    width: int | None = None

    @property
    def path(self) -> str | None:
        """LVIS has only the URL, which ends as in val2017/000000397133.jpg."""
        return self.file_name or (self.coco_url and "/".join(self.coco_url.split("/")[-2:]))


class Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    keypoints: list[Id] | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: list[float] | None = None
    iscrowd: bool | None = None
    segmentation: msgspec.Raw = _NULL
    keypoints: msgspec.Raw = _NULL


class Document(msgspec.Struct):
    """The annotations stay text: as objects, they would take several times the file's size."""

    images: list[Image]
    annotations: list[msgspec.Raw] | None = None
    categories: list[Category] | None = None


# Not strict, since exporters write 640.0 and "640" for 640.
_DOCUMENT = msgspec.json.Decoder(Document, strict=False)
_ANNOTATION = msgspec.json.Decoder(Annotation, strict=False)


def key_of(given: Id) -> str:
    """An export may spell one id as 7, 7.0 and "7"."""
    return str(int(given) if isinstance(given, float) and given.is_integer() else given)


def read_document(file: File) -> Document:
    file.refuse_pointer()
    text = _text_of(file)
    try:
        return _DOCUMENT.decode(text)
    except msgspec.ValidationError as error:
        fault = f"is no COCO annotation file: {error}"
        if text[:4096].lstrip().startswith(b"["):
            fault = (
                "is a list, as a model's results are, and not an object with "
                '"images" and "annotations". al.load reads its rows'
            )
    except (ValueError, RecursionError) as error:
        fault = f"is cut short, or is not JSON in UTF-8: {error}"
    raise FormatError(f"{file.name} {fault}")


def _text_of(file: File) -> bytearray:
    chunks = file.chunks()
    if compression := contents.compression_of(file.head):
        chunks = contents.decompressed(chunks, compression, file.name)
    elif (encoding := json.detect_encoding(file.head)) not in ("utf-8", "utf-8-sig"):
        chunks = contents.as_utf8(chunks, encoding, file.name)
    text = bytearray()
    for chunk in chunks:
        text += chunk
    if text.startswith(codecs.BOM_UTF8):
        del text[: len(codecs.BOM_UTF8)]
    return text


def annotations_in(document: Document, name: str) -> Iterator[list[Annotation]]:
    texts = document.annotations or []
    for start in range(0, len(texts), _AT_ONCE):
        blocking.checkpoint()
        found: list[Annotation] = []
        try:
            found.extend(map(_ANNOTATION.decode, texts[start : start + _AT_ONCE]))
        except ValueError as error:
            place = start + len(found)
            raise FormatError(_fault_in(bytes(texts[place]), name, place, error)) from None
        yield found


def _fault_in(text: bytes, name: str, place: int, error: Exception) -> str:
    for key, kind in {b'"caption"': "captions", b'"segments_info"': "panoptic segments"}.items():
        if key in text:
            return (
                f"{name} holds {kind}, not objects. Give a file such as instances_val2017.json, "
                'or read these rows with al.load(file, field="annotations")'
            )
    return f"{name}, annotations[{place}]: {error}"
