"""Which part of a sample a built-in transform acts on."""

import re
from collections.abc import Callable, Hashable, Mapping
from numbers import Number
from typing import Any, NamedTuple

from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.segments import EncodedSegment
from aioloader.sample import Audio, Encoded, Path, is_array_like, is_clip, is_pil_image
from aioloader.targets import Boxes, Keypoints, Mask, Target, is_target

LABELS = ("label", "labels", "target", "targets")
MASKS = ("mask", "masks")
BOXES = ("boxes", "bboxes", "bbox")
TARGET_NAMES: Mapping[Hashable, type[Target]] = {
    **dict.fromkeys(MASKS, Mask),
    **dict.fromkeys(BOXES, Boxes),
    "keypoints": Keypoints,
}
"""What a plain field of this name is taken for."""
WRAPPERS: Mapping[Hashable, str] = {
    **dict.fromkeys(BOXES, 'al.Boxes(values, format="xyxy"), with "xywh" for COCO\'s layout'),
    "keypoints": "al.Keypoints(values)",
}
"""What a plain field of this name has to become before its image may move."""
ANY_TARGET_NAME = "|".join(map(str, TARGET_NAMES))


class Test(NamedTuple):
    accepts: Callable[[Any], bool]
    but_names: str | None = None

    def passes(self, name: Hashable, value: Any) -> bool:
        if name in LABELS or not self.accepts(value) or is_target(value):
            return False
        return not (self.but_names and re.fullmatch(self.but_names, str(name)))


class Kind(NamedTuple):
    noun: str
    names: tuple[str, ...]
    tests: tuple[Test, ...]
    """Tried in turn on fields with other names, until one accepts any of them."""


def is_image(value: Any) -> bool:
    if isinstance(value, Encoded):  # a user's kind may turn out to be anything
        return not isinstance(value, EncodedAudio | EncodedSegment)
    return is_pil_image(value) or is_clip(value) or (is_array_like(value) and value.ndim in (2, 3))


def _is_frames(value: Any) -> bool:
    return isinstance(value, Encoded) or (is_array_like(value) and value.ndim == 4)


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Number)
    if is_image(value):
        return True
    return is_array_like(value) and value.ndim > 0 and getattr(value.dtype, "kind", "f") in "biuf"


def _is_audio(value: Any) -> bool:
    return isinstance(value, Audio | Encoded) and not isinstance(value, EncodedImage)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


# Other samples use the name for a video's id or path.
_NAMED_VIDEO = Test(_is_frames, "(?!video$).*")

IMAGE = Kind("image", ("image",), (_NAMED_VIDEO, Test(is_image, ANY_TARGET_NAME), Test(is_image)))
AUDIO = Kind("audio", ("audio",), (Test(_is_audio),))
TEXT = Kind("text", ("text",), (Test(_is_text, r"__key__|(.*_)?(url|path|file_?name|file|id)"),))
TOKENS = Kind("token", ("input_ids",), (Test(_is_numeric_array),))
SPECTROGRAM = Kind(
    "spectrogram", ("audio", "features"), (Test(is_image, "image|mask"), Test(_is_audio))
)
NUMERIC = Kind(
    "numeric",
    ("features", "image"),
    (
        _NAMED_VIDEO,
        Test(_is_numeric_array, rf".*_(ids|mask|lengths)|{ANY_TARGET_NAME}"),
        Test(_is_numeric_array, r".*_(ids|mask|lengths)"),
        *map(Test, (_is_audio, _is_numeric_array, _is_number)),
    ),
)


def find_field(sample: Any, kind: Kind, field: Hashable | None, transform: object) -> Path:
    """The path to `field` if one is given, else to the sample's value of this kind."""
    if field is not None:
        return _named_field(sample, field, transform)
    if type(sample) is dict and kind.names[0] in sample:
        return kind.names[:1]
    if isinstance(sample, tuple) and sample:
        return (0, *find_field(sample[0], kind, None, transform))
    if not isinstance(sample, dict | Mapping):
        return ()
    for name in kind.names:
        if name in sample:
            return (name,)
    found: list[Hashable] = []
    for test in kind.tests:
        found = found or [key for key in sample if test.passes(key, sample[key])]
    if len(found) == 1:
        return (found[0],)
    name = type(transform).__name__
    raise ValueError(
        f"{name} found {'several' if found else 'no'} {kind.noun} fields among {list(sample)}. "
        f'Name the one to change: {name}(...).on("field")'
    )


def path_name(path: Path) -> str:
    return "the field " + ".".join(f'"{key}"' if isinstance(key, str) else str(key) for key in path)


def _named_field(sample: Any, field: Hashable, transform: object) -> Path:
    fields: list[Hashable] = []
    if isinstance(sample, Mapping):
        fields = list(sample)
    elif isinstance(sample, tuple | list):
        if field in (names := getattr(sample, "_fields", ())):
            return (names.index(field),)
        fields = list(range(len(sample)))
    if field not in fields:
        held = f"its fields are {fields}" if fields else f"it is a bare {type(sample).__name__}"
        raise ValueError(
            f"{type(transform).__name__} found no field {field!r} in the sample: {held}"
        )
    return (field,)
