"""How large a decoded image or clip may be. A small file can claim or hold any size."""

from aioloader.errors import FormatError

MAX_PIXELS = 178_956_970
"""Where Pillow stops by default. Its own limit is a global that other code may have lifted."""
MAX_AUDIO_VALUES = 2**29
"""Frames times channels: 2 GiB as float32."""


class TooManyPixels(FormatError):
    pass


def check_image_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise TooManyPixels(
            f"the image is {width} x {height}, over the limit of {MAX_PIXELS:,} pixels"
        )


def check_audio_size(channels: int, frames: int) -> None:
    if channels * frames > MAX_AUDIO_VALUES:
        raise FormatError(
            f"the audio is {channels} x {frames:,} samples, over the limit of "
            f"{MAX_AUDIO_VALUES:,}. Split the file, or keep its start with al.PadOrTrim"
        )
