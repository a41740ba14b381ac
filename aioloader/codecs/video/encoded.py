"""A video file that waits for the decode stage."""

from dataclasses import dataclass

from aioloader.sample import Encoded

EXTENSIONS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


@dataclass(frozen=True, slots=True, repr=False)
class EncodedVideo(Encoded):
    """A video file's bytes."""
