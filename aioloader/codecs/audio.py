"""Audio files to float32 samples."""

import io
import re

import numpy as np

from aioloader.errors import FormatError
from aioloader.sample import Audio, EncodedAudio

EXTENSIONS = (".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus")

# libsndfile returns short data from a truncated file, and only its log says so.
_SHORT_DATA_CHUNK = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNFINISHED_OGG = re.compile(r"lacks an end-of-stream|without an End-Of-Stream", re.IGNORECASE)
_UNKNOWN_LENGTH = 0x7FFF0000  # a writer that can't seek back declares about 2 or 4 GiB


def decode_audio(encoded: EncodedAudio) -> Audio:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(encoded.data)) as file:
            _refuse_if_truncated(file.extra_info)
            # In one read: seeking or reading in parts gives wrong samples from MP3.
            frames = file.read(dtype="float32", always_2d=True)
            return Audio(np.ascontiguousarray(frames.T), file.samplerate)
    except soundfile.LibsndfileError as error:
        raise FormatError(f"the audio can't be decoded: {error.error_string}") from error


def _refuse_if_truncated(log: str) -> None:
    if chunk := _SHORT_DATA_CHUNK.search(log):
        declared, present = map(int, chunk.groups())
        if present < declared < _UNKNOWN_LENGTH:
            raise FormatError(f"the audio is truncated: {present} of {declared} bytes are there")
    if _UNFINISHED_OGG.search(log):
        raise FormatError("the audio is truncated: its Ogg stream has no last page")
