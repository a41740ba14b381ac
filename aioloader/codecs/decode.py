"""Decoding of whatever is still encoded in a sample."""

from typing import Any

from aioloader.codecs.audio import decode_audio
from aioloader.codecs.image import decode_image
from aioloader.sample import EncodedAudio, EncodedImage, map_values, measure


def decode_sample(sample: Any) -> Any:
    _, encoded = measure(sample)
    return map_values(sample, _decode_value) if encoded else sample


def _decode_value(value: Any) -> Any:
    if isinstance(value, EncodedImage):
        return decode_image(value)
    if isinstance(value, EncodedAudio):
        return decode_audio(value)
    return value
