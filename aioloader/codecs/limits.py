"""How large a decoded image or clip may be. A small file can claim or hold any size."""

from aioloader.errors import FormatError

MAX_PIXELS = 178_956_970
"""Where Pillow stops by default. Its own limit is a global that other code may have lifted."""
MAX_AUDIO_VALUES = 2**29
"""Frames times channels: 2 GiB as float32."""
MAX_VIDEO_BYTES = 2**31
"""Of the frames that are kept, as uint8 RGB."""
MAX_VIDEO_FRAMES = 2**23
"""In a file, kept or not: 38 hours at 60 a second."""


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


def check_video_size(frames: int, height: int, width: int) -> None:
    if 3 * frames * height * width > MAX_VIDEO_BYTES:
        raise FormatError(
            f"the video is {frames:,} frames of {width} x {height}, over the limit of "
            f"{MAX_VIDEO_BYTES:,} bytes. Begin the transform with al.RandomClip or "
            "al.UniformClip, and then a resize. A cache's folder takes every frame that comes to it"
        )


def check_video_length(frames: int) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise FormatError(f"the video is over the limit of {MAX_VIDEO_FRAMES:,} frames. Split it")
