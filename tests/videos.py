"""Small videos whose frames show their own numbers."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

_BITS, _SIDE = 10, 8
_ENCODING = {"preset": "ultrafast", "g": "10", "bf": "2", "qp": "16", "threads": "1"}


@functools.cache
def numbered_video(frames=12, ending="mp4", first=0, noise=0, movflags=None):
    """Each frame has its number as a row of squares, above `noise` rows that take many bytes."""
    av = pytest.importorskip("av", reason="the `video` extra is not installed")
    rng, options = np.random.default_rng(first), {"movflags": movflags} if movflags else {}
    with tempfile.TemporaryDirectory() as scratch:
        with av.open(path := Path(scratch, f"video.{ending}"), "w", options=options) as file:
            stream = file.add_stream("libx264", 25, _ENCODING)
            context = stream.codec_context
            context.width, context.height = _BITS * _SIDE, 2 * _SIDE + noise
            for number in range(first, first + frames):
                pixels = rng.integers(0, 256, (context.height, context.width, 3), np.uint8)
                bits = 255 * (number >> np.arange(_BITS) & 1)
                pixels[: 2 * _SIDE] = bits.repeat(_SIDE)[:, None]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            file.mux(stream.encode())
        return path.read_bytes()


def long_video(ending="mp4", first=0, movflags=None):
    """Of 300 frames, and over a mebibyte. An MP4's header comes last, unless `movflags` says."""
    return numbered_video(300, ending, first, 64, movflags)


def sound_only(ending):
    av = pytest.importorskip("av", reason="the `video` extra is not installed")
    with tempfile.TemporaryDirectory() as scratch:
        with av.open(path := Path(scratch, f"sound.{ending}"), "w") as file:
            stream = file.add_stream("libopus" if ending == "webm" else "aac", 48_000)
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.float32), "flt", "mono")
            frame.sample_rate = 48_000
            file.mux([*stream.encode(frame), *stream.encode()])
        return path.read_bytes()


def numbers_in(clip):
    """Of a clip, or of each clip in a batch."""
    bits = np.asarray(clip)[..., _SIDE, _SIDE // 2 :: _SIDE, 1] > 127
    return (bits << np.arange(_BITS)).sum(-1).tolist()
