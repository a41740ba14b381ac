"""What Hugging Face `datasets` writes: class names, arrays, and media as `{bytes, path}`."""

import functools
import json
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs import audio, image
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.media import AUDIO_STARTS, IMAGE_STARTS
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.errors import FormatError
from aioloader.formats.videos.files import video_at
from aioloader.sample import IMAGE_MODES
from aioloader.storage import locations
from aioloader.storage.files import Files

Finish = Callable[[Any], Any]

_ARRAYS = ("Array2D", "Array3D", "Array4D", "Array5D")
_NUMBER = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def described_features(schema: Any) -> dict[str, Any]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return features if isinstance(features, dict) else {}


def _unwrapped(feature: Any) -> dict[str, Any]:
    """Without the lists around it, which the Arrow type shows as well."""
    while True:
        if isinstance(feature, list) and feature:
            feature = feature[0]
        elif (
            isinstance(feature, dict)
            and isinstance(feature.get("_type"), str)
            and "feature" in feature
        ):
            feature = feature["feature"]
        else:
            return feature if isinstance(feature, dict) else {}


def class_names(features: dict[str, Any], label: str | None) -> list[str] | None:
    """Those of the label, or else of the only column that has any."""
    named = {
        name: list(feature["names"])
        for name, wrapped in features.items()
        if (feature := _unwrapped(wrapped)).get("_type") == "ClassLabel" and feature.get("names")
    }
    if label is None and len(named) == 1:
        return named.popitem()[1]
    return named.get(label or "label")


def is_video(feature: Any) -> bool:
    return _unwrapped(feature).get("_type") == "Video"


def _is_array(feature: Any) -> bool:
    """Whether it is an `Array2D` or the like, of numbers."""
    described = isinstance(feature, dict) and feature.get("_type") in _ARRAYS
    return described and _NUMBER.fullmatch(str(feature.get("dtype"))) is not None


def fixed_shape(feature: Any) -> list[int] | None:
    """The shape of an `Array2D` or the like, unless its first size varies."""
    shape = feature.get("shape") if _is_array(feature) else None
    return shape if isinstance(shape, list) and all(type(n) is int for n in shape) else None


def as_fixed_lists(array: Any, shape: list[int], where: str) -> Any:
    """Such arrays are stored as lists of any length, in an extension type."""
    import pyarrow as pa

    # The extension type is known to Arrow only once `datasets` has been imported.
    kind = getattr(array.type, "storage_type", array.type)
    array = pa.chunked_array([getattr(chunk, "storage", chunk) for chunk in array.chunks], kind)
    while kind.num_fields == 1:
        kind = kind.field(0).type
    try:
        for size in reversed(shape):
            kind = pa.list_(kind, size)
        return array.cast(kind)
    except (pa.ArrowException, ValueError, OverflowError):
        raise FormatError(f"{where} holds an array that lacks its declared shape {shape}") from None


def is_file_struct(kind: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_struct(kind) and sorted(field.name for field in kind) == ["bytes", "path"]


def _depth(kind: Any) -> int:
    """How many lists an Arrow type nests."""
    kind = getattr(kind, "storage_type", kind)
    return 1 + _depth(kind.field(0).type) if kind.num_fields == 1 else 0


def _as_array(feature: dict[str, Any], values: Any) -> Any:
    if values is None:
        return None
    return np.array(values, feature["dtype"]).reshape(len(values), *feature["shape"][1:])


class Media(NamedTuple):
    """Turns the structs of one Parquet file into encoded images, audio and video."""

    files: Files
    root: str
    image_mode: str | None
    name: str
    has_read: threading.Event
    """Set once a struct has named another file in place of holding its bytes."""
    decodes_video: bool

    def mode_of(self, feature: Any) -> str | None:
        """The user's image mode or, under "auto", the feature's."""
        if self.image_mode != "auto":
            return self.image_mode
        mode = _unwrapped(feature).get("mode")
        return mode if isinstance(mode, str) else "RGB"

    def finisher(self, kind: Any, feature: Any) -> Finish | None:
        """A function for the values of a column of this type. None if they stay as they are."""
        import pyarrow as pa

        feature, kind = _unwrapped(feature), getattr(kind, "storage_type", kind)
        if feature.get("decode") is False:
            return None
        if _is_array(feature) and _depth(kind) == len(feature.get("shape") or ()):
            return functools.partial(_as_array, feature)
        if feature.get("_type") == "Json" and not kind.num_fields:
            return lambda text: text and json.loads(text)
        if is_file_struct(kind):
            if is_video(feature) and self.decodes_video:
                return lambda value: value and self._video(value["bytes"], value["path"])
            if not feature or feature.get("_type") in ("Image", "Audio"):
                mode = self.mode_of(feature)
                return lambda value: value and self._encoded(value, feature, mode)
        elif pa.types.is_struct(kind):
            found = {f.name: self.finisher(f.type, feature.get(f.name)) for f in kind}
            if inner := {name: finish for name, finish in found.items() if finish}:
                return lambda value: value and value | {n: f(value[n]) for n, f in inner.items()}
        elif kind.num_fields == 1 and not pa.types.is_map(kind):
            each = self.finisher(kind.field(0).type, feature)
            return each and (lambda values: values and list(map(each, values)))
        return None

    def _encoded(self, value: dict[str, Any], feature: dict[str, Any], mode: str | None) -> Any:
        data, path, kind = value["bytes"], value["path"], feature.get("_type")
        if data is None and not path:
            return None
        if kind is None:
            if data is None and str(path).lower().endswith(image.EXTENSIONS + audio.EXTENSIONS):
                data = self._read(path)
            if not isinstance(data, bytes) or not (
                AUDIO_STARTS.match(data) or IMAGE_STARTS.match(data)
            ):
                return value
            kind = "Audio" if AUDIO_STARTS.match(data) else "Image"
        data = self._read(path) if data is None else data
        if kind == "Audio":
            return EncodedAudio(data, feature.get("sampling_rate"), feature.get("num_channels"))
        if mode is None or mode in IMAGE_MODES:
            return EncodedImage(data, mode)
        return image.decode_in_mode(data, mode)

    def _video(self, data: bytes | None, path: str | None) -> Any:
        if data is not None:
            return EncodedVideo(data)
        return video_at(self.files, self._locate(path)) if path else None

    def _read(self, path: str) -> bytes:
        return self.files.read(self._locate(path))

    def _locate(self, path: str) -> str:
        location = locations.under(self.root, path, self.name)
        self.has_read.set()
        return location
