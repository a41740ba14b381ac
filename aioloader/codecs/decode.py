"""Decoding of whatever is still encoded in a sample."""

from typing import Any

from aioloader.codecs.audio import EncodedAudio, Kept, audio_nbytes
from aioloader.sample import Encoded, map_values, measure


def decode_sample(sample: Any) -> Any:
    _, encoded = measure(sample)
    return map_values(sample, _decode_value) if encoded else sample


def _decode_value(value: Any) -> Any:
    # What it gives may be encoded in turn, as when it unwraps a JPEG.
    return decode_sample(value.decode()) if isinstance(value, Encoded) else value


def decoded_nbytes(sample: Any, kept: Kept | None = None) -> int:
    """About how many bytes decoding a sample, or one encoded value, needs at its peak.

    Only headers are read. What they don't tell counts as 0, and the decoder reports it.
    """
    sizes: list[int] = []
    map_values(sample, lambda value: sizes.append(_value_nbytes(value, kept)))
    return sum(sizes)


def _value_nbytes(value: Any, kept: Kept | None) -> int:
    try:
        if kept and isinstance(value, EncodedAudio):  # a leading trim decodes only part of it
            return audio_nbytes(value, kept)
        return max(0, int(value.decode_nbytes())) if isinstance(value, Encoded) else 0
    except Exception:
        return 0
