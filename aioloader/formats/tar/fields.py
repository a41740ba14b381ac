"""From a member's bytes to a value, by the ending of its name. Pickles stay bytes."""

from typing import Any

from aioloader.codecs import audio, image
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.msgpack import TooDeep, decode_msgpack
from aioloader.codecs.npy import decode_npy
from aioloader.codecs.video import encoded as video
from aioloader.codecs.video.tracks import is_only_sound
from aioloader.errors import FormatError
from aioloader.formats.json_parsing import parse_json
from aioloader.formats.records.records import Limits
from aioloader.storage import contents

_IMAGES, _AUDIO = frozenset(image.EXTENSIONS), frozenset(audio.EXTENSIONS)
_TEXT = (".txt", ".text", ".transcript")
_INTEGERS = (".cls", ".cls2", ".class", ".index", ".inx", ".id")
_MSGPACK = (".msgpack", ".mp", ".msg")


def decode_member(
    field: str, data: bytes, limits: Limits, image_mode: str | None, videos: bool
) -> Any:
    """Any failure is a `ValueError`."""
    stem, _, last = field.rpartition(".")
    ending = f".{last}"
    if ending in _IMAGES:
        return EncodedImage(data, image_mode)
    if ending in _AUDIO:
        return EncodedAudio(data)
    if videos and ending in video.EXTENSIONS and not is_only_sound(data):
        return video.EncodedVideo(data)
    if ending in _TEXT:
        return data.decode("utf-8-sig")
    if ending in _INTEGERS:
        return int(data)
    if ending == ".json":
        return parse_json(data, limits)
    if ending == ".npy":
        return decode_npy(data)
    if ending in _MSGPACK:
        try:
            return decode_msgpack(data, limits.depth)
        except TooDeep:
            raise ValueError(limits.too_deep()) from None
    if contents.SUFFIX.match(ending):
        return decode_member(stem, _decompressed(data, limits), limits, image_mode, videos)
    return data


def _decompressed(data: bytes, limits: Limits) -> bytes:
    if (compression := contents.compression_of(data)) is None:
        raise ValueError("it is not compressed, as its name says")
    try:
        pieces = contents.decompressed([data], compression, "it")
        data = contents.first_bytes(pieces, limits.record_bytes + 1)
    except FormatError as error:
        raise ValueError(str(error)) from None
    if len(data) > limits.record_bytes:
        raise ValueError(limits.too_large())
    return data
