"""What Hugging Face `datasets` writes: class names, and images and audio as `{bytes, path}`."""

import json
import os
import posixpath
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from aioloader.codecs import audio, image
from aioloader.codecs.media import AUDIO_STARTS, IMAGE_STARTS
from aioloader.errors import FormatError
from aioloader.sample import EncodedAudio, EncodedImage
from aioloader.storage import locations
from aioloader.storage.files import Files

Finish = Callable[[Any], Any]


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


def is_file_struct(kind: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_struct(kind) and sorted(field.name for field in kind) == ["bytes", "path"]


class Media(NamedTuple):
    """Turns the structs of one Parquet file into encoded images and audio."""

    files: Files
    root: str
    image_mode: str | None
    name: str

    def finisher(self, kind: Any, feature: Any) -> Finish | None:
        """A function for the values of a column of this type. None if they hold no media."""
        import pyarrow as pa

        feature = _unwrapped(feature)
        if is_file_struct(kind):
            described = feature.get("_type") if feature else "unknown"
            if described in ("Image", "Audio", "unknown"):
                return lambda value: value and self._encoded(value, described)
        elif pa.types.is_struct(kind):
            found = {f.name: self.finisher(f.type, feature.get(f.name)) for f in kind}
            if inner := {name: finish for name, finish in found.items() if finish}:
                return lambda value: value and value | {n: f(value[n]) for n, f in inner.items()}
        elif kind.num_fields == 1 and not pa.types.is_map(kind):
            each = self.finisher(kind.field(0).type, feature)
            return each and (lambda values: values and list(map(each, values)))
        return None

    def _encoded(self, value: dict[str, Any], kind: str) -> Any:
        data, path = value["bytes"], value["path"]
        if data is None and not path:
            return None
        if kind == "unknown":
            if data is None and str(path).lower().endswith(image.EXTENSIONS + audio.EXTENSIONS):
                data = self._read(path)
            if not isinstance(data, bytes) or not (
                AUDIO_STARTS.match(data) or IMAGE_STARTS.match(data)
            ):
                return value
            kind = "Audio" if AUDIO_STARTS.match(data) else "Image"
        data = self._read(path) if data is None else data
        return EncodedAudio(data) if kind == "Audio" else EncodedImage(data, self.image_mode)

    def _read(self, path: str) -> bytes:
        """A file from elsewhere must not be able to name any file or host that it likes."""
        relative = path.replace("\\", "/")
        prefix = self.root.replace(os.sep, "/").rstrip("/") + "/"
        relative = posixpath.normpath(relative.removeprefix(prefix))
        outside = locations.is_remote(path) and not path.startswith(prefix)
        if outside or re.match(r"/|\.\.(/|$)|[A-Za-z]:/", relative):
            raise FormatError(
                f"{self.name} refers to {locations.shown(path)!r}, which is outside "
                f"{locations.shown(self.root)}. Pass root=, the folder that holds such files"
            )
        return self.files.read(locations.join(self.root, relative))
