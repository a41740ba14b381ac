"""Audio files to float32 samples."""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from aioloader import arguments
from aioloader.codecs.containers import flac
from aioloader.codecs.containers.clip import Clip, truncated
from aioloader.codecs.containers.split import split
from aioloader.codecs.limits import MAX_AUDIO_VALUES, check_audio_size
from aioloader.codecs.resample import frames_needed, resample
from aioloader.errors import FormatError
from aioloader.sample import Array, Audio, Encoded

EXTENSIONS = (".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus")

Kept: TypeAlias = Callable[[int], int]
"""From a clip's rate, how many of its first frames are wanted."""

_PER_LEVEL = np.array(2**-15, np.float32)
_WAV_HEADER = struct.Struct("<4sI14sHIIH6sI")
_VALUES_A_READ = 2**22
_SMALL_BYTES = 2**19
_USUAL_GROWTH = 48  # MP3 at 128 kbit/s


@dataclass(frozen=True, slots=True, repr=False)
class EncodedAudio(Encoded):
    """A WAV, FLAC, MP3 or Ogg file's bytes, to be decoded as stored or at this rate and channels.

    One channel is the mean of several, and several are copies of one.
    """

    sample_rate: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        Encoded.__post_init__(self)
        if self.sample_rate is not None:
            rate = arguments.integer("sample_rate", self.sample_rate, minimum=1)
            object.__setattr__(self, "sample_rate", rate)
        if self.channels is not None:
            arguments.integer("channels", self.channels, minimum=1)

    def decode(self) -> Audio:
        return decode_audio(self)

    def decode_nbytes(self) -> int:
        return audio_nbytes(self)


def decode_audio(encoded: EncodedAudio, kept: Kept | None = None) -> Audio:
    """Every frame, or at least those that are `kept`."""
    if encoded.sample_rate is None and encoded.channels is None:
        return _decode(encoded.data, kept)
    audio = _decode(encoded.data, _before_resampling(encoded, kept))
    samples, rate = audio.samples, encoded.sample_rate or audio.sample_rate
    channels = encoded.channels or len(samples)
    if 1 not in (channels, len(samples)) and channels != len(samples):
        raise FormatError(f"the audio has {len(samples)} channels, which can't be made {channels}")
    check_audio_size(channels, samples.shape[1] * rate // audio.sample_rate)
    if channels < len(samples):
        samples = samples.mean(axis=0, keepdims=True)
    if rate != audio.sample_rate:
        samples = resample(samples, audio.sample_rate, rate)
    return Audio(samples.repeat(channels, axis=0) if channels > len(samples) else samples, rate)


def audio_nbytes(encoded: EncodedAudio, kept: Kept | None = None) -> int:
    """The most that decoding holds at once: copies of the file, and the samples twice."""
    data = encoded.data
    if len(data) < _SMALL_BYTES and not encoded.sample_rate:  # not worth a walk over the file
        if data.startswith(b"RIFF"):
            return 5 * len(data)
        if not data.startswith(flac.START):
            return _USUAL_GROWTH * len(data)
        if 0 < (declared := 8 * flac.declared_values(data)) < _USUAL_GROWTH * _SMALL_BYTES:
            return 2 * len(data) + declared
    kept, values = _before_resampling(encoded, kept), 0
    for clip in split(data):
        frames = min(clip.frames, kept(clip.rate)) if kept and clip.rate else clip.frames
        growth = max(1, (encoded.sample_rate or 0) / clip.rate) if clip.rate else 1
        values += int(frames * growth) * max(clip.channels, encoded.channels or 1)
    return 2 * len(data) + 8 * min(values, MAX_AUDIO_VALUES)


def _before_resampling(encoded: EncodedAudio, kept: Kept | None) -> Kept | None:
    target = encoded.sample_rate
    if kept is None or target is None:
        return kept
    return lambda rate: frames_needed(kept(target), rate, target)


def _decode(data: bytes, kept: Kept | None) -> Audio:
    if plain := _decode_plain_wav(data):
        return plain
    clips = split(data)
    if len(clips) == 1:
        return _decode_clip(clips[0], kept)
    if len(kinds := {(clip.channels, clip.rate) for clip in clips}) > 1:
        raise _unlike(kinds)
    if kept is None:
        check_audio_size(clips[0].channels, sum(clip.frames for clip in clips if clip.exact))
    pieces: list[Array] = []
    done = 0
    for clip in clips:
        audio = _decode_clip(clip, kept, done)
        kinds = {(len(audio.samples), audio.sample_rate)} | (kinds if pieces else set())
        if len(kinds) > 1:  # Opus is decoded at the rate that it was made from
            raise _unlike(kinds)
        pieces.append(audio.samples)
        done += audio.samples.shape[1]
    return Audio(np.concatenate(pieces, axis=1), audio.sample_rate)


def _unlike(kinds: set[tuple[int, int]]) -> FormatError:
    found = " and ".join(f"{channels} channels at {rate} Hz" for channels, rate in sorted(kinds))
    return FormatError(f"the file joins clips with {found}")


def _decode_plain_wav(data: bytes) -> Audio | None:
    """16-bit samples behind the usual 44 bytes, for which even a walk over chunks is slow."""
    if not _WAV_HEADER.size <= len(data) < _SMALL_BYTES:
        return None
    riff, _, start, channels, rate, _, frame_bytes, end, size = _WAV_HEADER.unpack_from(data)
    usual = (riff, start, end) == (b"RIFF", b"WAVEfmt \x10\0\0\0\x01\0", b"\x10\0data")
    if not (usual and channels in (1, 2) and frame_bytes == 2 * channels and 0 < rate < 2**20):
        return None
    if size != len(data) - _WAV_HEADER.size or size % frame_bytes:
        return None
    frames = np.frombuffer(data, "<i2", offset=_WAV_HEADER.size).reshape(-1, channels)
    return Audio(np.multiply(frames.T, _PER_LEVEL, order="C"), rate)


def _decode_clip(clip: Clip, kept: Kept | None, done: int = 0) -> Audio:
    """A clip that comes after `done` frames of others."""

    def frames_wanted(frames: int, channels: int, rate: int) -> int:
        frames = min(frames, max(0, kept(rate) - done)) if kept else frames
        check_audio_size(channels, done + frames)
        return frames

    if clip.exact and not (frames := frames_wanted(clip.frames, clip.channels, clip.rate)):
        return Audio(np.empty((clip.channels, 0), np.float32), clip.rate)
    if clip.pcm16 is not None:  # for a short clip, opening libsndfile costs ten times this
        levels = np.frombuffer(clip.pcm16, "<i2", frames * clip.channels)
        samples = np.multiply(levels.reshape(-1, clip.channels).T, _PER_LEVEL, order="C")
        return Audio(samples, clip.rate)
    with _opened(clip.parts) as file:
        if not clip.exact:
            frames = frames_wanted(file.frames, file.channels, file.samplerate)
        samples = _read(file, clip.skip, frames)
        if clip.exact and samples.shape[1] < frames:
            raise truncated(f"{samples.shape[1]:,} of {clip.frames:,} frames could be decoded")
        return Audio(samples, file.samplerate)


def _read(file: Any, skip: int, frames: int) -> Array:
    """In pieces, so that a long clip is never held in both layouts."""
    step = max(_VALUES_A_READ // file.channels, skip + 1)
    first = file.read(min(step, skip + frames), "float32", always_2d=True)[skip:]
    if len(first) < step - skip or len(first) == frames:
        return np.ascontiguousarray(first.T)
    samples, done, piece = np.empty((file.channels, frames), np.float32), 0, first
    while len(piece):
        samples[:, done : done + len(piece)] = piece.T
        done += len(piece)
        piece = file.read(min(step, frames - done), "float32", always_2d=True)
    return np.ascontiguousarray(samples[:, :done])


@functools.cache
def _sequential_file() -> Any:
    import soundfile

    class SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            return False  # or it would seek after each read, which gives wrong samples from MP3

    return SequentialFile


@contextlib.contextmanager
def _opened(parts: Sequence[bytes | memoryview]) -> Iterator[Any]:
    import soundfile

    try:
        with _sequential_file()(_as_file(parts)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise FormatError(f"the audio can't be decoded: {error.error_string}") from error


def _as_file(parts: Sequence[bytes | memoryview]) -> Any:
    """Each read from a `BytesIO` takes the GIL again, which is slow beside a busy thread."""
    data = b"".join(parts)
    if not hasattr(os, "memfd_create"):
        return io.BytesIO(data)
    descriptor = os.memfd_create("audio")  # libsndfile closes it, even when it fails to open
    try:
        written = 0
        while written < len(data):
            written += os.pwrite(descriptor, memoryview(data)[written:], written)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
