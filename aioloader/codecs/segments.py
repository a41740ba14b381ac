"""Some seconds of a sound file, found by seeking where that gives the same samples."""

import contextlib
import math
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs.audio import EncodedAudio, audio_nbytes, decode_audio
from aioloader.codecs.limits import check_audio_size
from aioloader.errors import FormatError
from aioloader.sample import Audio, Encoded

# After a seek, a lossy decoder lacks its state, and gives other samples.
_SEEKABLE = re.compile(rb"fLaC|(RIFF|RF64)....WAVE", re.DOTALL)
_EXACT_SUBTYPES = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")
OVERRUN_SECONDS = 0.1  # manifests round their durations
_MOST_SECONDS = 2.0**32
_BYTES_A_SECOND = 48_000 * 2 * 8  # of stereo, in both layouts
_LOSSY_GROWTH = 48


class Span(NamedTuple):
    offset: float
    duration: float | None

    @classmethod
    def of(cls, offset: float | None, duration: float | None) -> "Span":
        if offset is not None and not 0 <= offset < _MOST_SECONDS:
            raise FormatError(f"the offset must be 0 seconds or more, not {offset}")
        if duration is not None and not 0 < duration < _MOST_SECONDS:
            raise FormatError(f"the duration must be over 0 seconds, or missing, not {duration}")
        return cls(offset or 0.0, duration)

    def start(self, rate: int) -> int:
        return round(self.offset * rate)

    def stop(self, rate: int) -> int:
        assert self.duration is not None
        return self.start(rate) + round(self.duration * rate)

    def within(self, frames: int, rate: int) -> slice | None:
        """None if a clip of so many frames is too short for it."""
        start, stop = self.start(rate), frames if self.duration is None else self.stop(rate)
        fits = start < frames and stop <= frames + math.ceil(OVERRUN_SECONDS * rate)
        return slice(start, min(stop, frames)) if fits else None


@dataclass(frozen=True, repr=False)
class EncodedSegment(Encoded):
    """A span of a clip that is in memory, or in the local file of this path and size."""

    span: Span
    source: EncodedAudio | str
    size: int = 0

    def decode(self) -> Audio:
        if not isinstance(self.source, str):
            return _cut(self.source, self.span)
        try:
            with open(self.source, "rb", buffering=0) as file:
                head = file.read(12)
                audio = seek_and_read(os.fsencode(self.source), head, self.span)
                return audio or _cut(EncodedAudio(head + file.read()), self.span)
        except FormatError as error:
            raise FormatError(f"{self.source}: {error}") from None

    def decode_nbytes(self) -> int:
        duration = self.span.duration
        if not isinstance(self.source, str):
            return audio_nbytes(self.source, None if duration is None else self.span.stop)
        if duration is None or not self.source.lower().endswith((".wav", ".flac")):
            return _LOSSY_GROWTH * self.size
        return min(int(duration * _BYTES_A_SECOND), _LOSSY_GROWTH * self.size)


def seek_and_read(file: Any, head: bytes, span: Span) -> Audio | None:
    """None where the file must be decoded from its start, which also reports any damage."""
    import soundfile

    if span.duration is None or not _SEEKABLE.match(head):
        return None
    with contextlib.suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as sound:
        part = span.within(sound.frames, sound.samplerate)
        if part is None or not sound.subtype.startswith(_EXACT_SUBTYPES):
            return None
        check_audio_size(sound.channels, frames := part.stop - part.start)
        sound.seek(part.start)
        sound.seekable = lambda: False  # or it would seek again after the read
        whole = sound.subtype == "PCM_16"  # NumPy scales these faster than libsndfile does
        samples = sound.read(frames, "int16" if whole else "float32", always_2d=True)
        if len(samples) == frames:
            scale = np.float32(2**-15 if whole else 1)
            return Audio(np.multiply(samples.T, scale, order="C"), sound.samplerate)
    return None


def _cut(clip: EncodedAudio, span: Span) -> Audio:
    audio = decode_audio(clip, None if span.duration is None else lambda r: span.stop(r) + 1)
    frames, rate = audio.samples.shape[1], audio.sample_rate
    if (part := span.within(frames, rate)) is None:
        raise FormatError(
            f"the clip ends at {frames / rate:.3f} seconds, so it has no segment at offset "
            f"{span.offset}" + f" with duration {span.duration}" * (span.duration is not None)
        )
    return Audio(audio.samples[:, part].copy(), rate)
