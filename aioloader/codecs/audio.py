"""Audio files to float32 samples."""

import contextlib
import io
import os
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from aioloader.errors import FormatError
from aioloader.sample import Audio, EncodedAudio

EXTENSIONS = (".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus")

# libsndfile returns short data from a truncated file, and only its log says so.
_SHORT_DATA_CHUNK = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNFINISHED_OGG = re.compile(r"lacks an end-of-stream|without an End-Of-Stream", re.IGNORECASE)
_UNKNOWN_LENGTH = 0x7FFF0000  # a writer that can't seek back declares about 2 or 4 GiB
_PER_LEVEL = np.array(2**-15, np.float32)
_WAV_HEADER = struct.Struct("<4sI14sHIIH6sI")


def decode_audio(encoded: EncodedAudio) -> Audio:
    return _decode_plain_wav(encoded.data) or _decode_with_libsndfile(encoded.data)


def audio_nbytes(encoded: EncodedAudio) -> int:
    """The most that decoding holds at once: the file, and its samples in both layouts."""
    if encoded.data.startswith(b"RIFF"):
        return 5 * len(encoded.data)
    import soundfile

    info = soundfile.info(io.BytesIO(encoded.data))
    return len(encoded.data) + 8 * int(info.frames * info.channels) * (info.frames < 2**40)


def _decode_plain_wav(data: bytes) -> Audio | None:
    """16-bit samples behind the usual 44 bytes. For a short clip, opening libsndfile costs ten
    times this, most of it under the GIL."""
    if len(data) < _WAV_HEADER.size:
        return None
    riff, _, start, channels, rate, _, frame_bytes, end, size = _WAV_HEADER.unpack_from(data)
    usual = (riff, start, end) == (b"RIFF", b"WAVEfmt \x10\0\0\0\x01\0", b"\x10\0data")
    if not (usual and channels in (1, 2) and frame_bytes == 2 * channels and 0 < rate < 2**20):
        return None
    if size != len(data) - _WAV_HEADER.size or size % frame_bytes:
        return None
    frames = np.frombuffer(data, "<i2", offset=_WAV_HEADER.size).reshape(-1, channels)
    return Audio(np.multiply(frames.T, _PER_LEVEL, order="C"), rate)


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[Any]:
    """Each read from a `BytesIO` takes the GIL again, which is slow beside a busy thread."""
    if not hasattr(os, "memfd_create"):
        yield io.BytesIO(data)
        return
    with open(os.memfd_create("audio"), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield os.dup(file.fileno())  # libsndfile closes it, even when it fails to open


def _decode_with_libsndfile(data: bytes) -> Audio:
    import soundfile

    try:
        with _as_file(data) as source, soundfile.SoundFile(source) as file:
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
