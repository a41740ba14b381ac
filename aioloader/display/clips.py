"""Sound as a player with its waveform."""

import io
import wave
from collections.abc import Sequence

import numpy as np

from aioloader.display import markup
from aioloader.display.arrays import to_numpy
from aioloader.sample import Audio

LONGEST_SECONDS = 30

_HEIGHT = 44
_PAUSE_SECONDS = 0.25


class Clip:
    width = 280

    def __init__(self, audio: Audio) -> None:
        self.rate = int(audio.sample_rate)
        if self.rate < 1:
            raise ValueError(f"can't play audio whose sample_rate is {audio.sample_rate}")
        self.seconds = audio.samples.shape[-1] / self.rate
        samples = np.atleast_2d(to_numpy(audio.samples[..., : LONGEST_SECONDS * self.rate]))
        if samples.dtype.kind not in "if" or not 0 < len(samples) <= 64:
            raise ValueError(
                f"can't play {samples.dtype} with shape {tuple(audio.samples.shape)}: audio is "
                "floats or signed integers, as channels x frames"
            )
        if samples.dtype.kind == "i":
            samples = samples / -float(np.iinfo(samples.dtype).min)
        samples = np.nan_to_num(samples, posinf=1, neginf=-1)
        if len(samples) > 2:
            samples = samples.mean(axis=0, keepdims=True)
        loudest = max(1.0, float(np.abs(samples).max(initial=0)))
        self.frames = np.rint(samples.T / loudest * 32767).astype(np.int16)

    def html(self) -> str:
        source = markup.data_url("audio/wav", wav([self]))
        played = f", of which {LONGEST_SECONDS} s play" * (self.seconds > LONGEST_SECONDS)
        return (
            f'<div>{self._waveform()}<audio controls src="{source}"'
            f' style="display:block;width:{self.width}px;height:32px"></audio>'
            f'<div style="opacity:.75">{self.seconds:.2f} s at {self.rate:,} Hz{played}</div></div>'
        )

    def _waveform(self) -> str:
        levels = np.abs(self.frames).max(axis=1)
        peaks = np.array([part.max(initial=0) for part in np.array_split(levels, self.width // 2)])
        heights = np.maximum(1, peaks / max(1, peaks.max()) * _HEIGHT)
        strokes = "".join(
            f"M{2 * x + 1} {(_HEIGHT - height) / 2:.1f}v{height:.1f}"
            for x, height in enumerate(heights)
        )
        return (
            f'<svg width="{self.width}" height="{_HEIGHT}" style="display:block;margin-bottom:4px">'
            f'<path d="{strokes}" stroke="#2f7fd1" stroke-width="1.5"/></svg>'
        )


def wav(clips: Sequence[Clip]) -> bytes:
    """The clips one after another, with a pause between them."""
    if len(rates := {clip.rate for clip in clips}) > 1:
        raise ValueError(f"one WAV file can't hold the rates {sorted(rates)}: save it as .html")
    channels, rate = max(clip.frames.shape[1] for clip in clips), clips[0].rate
    pause = bytes(2 * channels * round(_PAUSE_SECONDS * rate))
    sounds = (np.broadcast_to(clip.frames, (len(clip.frames), channels)) for clip in clips)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(pause.join(sound.tobytes() for sound in sounds))
    return file.getvalue()
