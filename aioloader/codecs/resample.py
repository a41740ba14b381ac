"""Resampling of sound, as channels x frames."""

import math

import numpy as np

from aioloader.sample import Array

_REACH = 16_384
"""Frames at the lower rate. soxr filters in blocks, and rounding depends on all of a block."""


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    if old_rate == new_rate or not samples.size:
        return samples.copy()
    import soxr

    # soxr takes frames x channels, and silently mangles the other layout.
    return np.ascontiguousarray(soxr.resample(samples.T, old_rate, new_rate).T)


def frames_needed(frames: int, old_rate: int, new_rate: int) -> int:
    """How much of a clip's start gives the first `frames` just as all of it would."""
    if old_rate == new_rate:
        return frames
    return math.ceil((frames / new_rate + _REACH / min(old_rate, new_rate)) * old_rate)
