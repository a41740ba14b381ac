"""What is known of a video before it is decoded, and which packets its frames need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioloader.codecs.orientation import Orientation
from aioloader.sample import Array, Indices


class Codec(NamedTuple):
    """A decoder's name, and the attributes that the container sets on it."""

    name: str
    settings: dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class VideoIndex:
    """Frames are numbered in the order shown, and packets in the order decoded.

    Some packets show no frame, such as those that an edit list cuts away.
    """

    times: Array
    """Each frame's time in seconds."""
    packets: Indices
    """Each frame's packet."""
    keyframes: Indices
    """The packets at which decoding can start."""
    starts: Indices
    """The packet at which decoding starts for each frame."""
    positions: Indices
    sizes: Indices
    """Where each packet lies in the file. Without a `codec`, they only tell packets apart."""
    seek_times: Indices
    """What the demuxer calls each packet's time."""
    height: int
    width: int
    """The upright size."""
    orientation: Orientation
    codec: Codec | None = None
    """Set where packets can be read straight from their places, as in an ordinary MP4."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), self.height, self.width, 3

    @property
    def nbytes(self) -> int:
        return 8 * (3 * len(self.times) + 3 * len(self.sizes) + len(self.keyframes))

    @property
    def delay(self) -> int:
        """How many frames a decoder must hold back to put them in order. 0 without B-frames."""
        return int((self.packets - np.sort(self.packets)).max())

    def runs(self, frames: Sequence[int] | Indices) -> list[range]:
        """The stretches of packets to decode for these frames, each from a keyframe."""
        # One packet more brings B-frames to light in a file that doesn't declare them.
        beyond = 1 if self.delay else 2
        runs: list[range] = []
        spans = zip(self.starts[frames].tolist(), self.packets[frames].tolist(), strict=True)
        for start, last in sorted(spans):
            stop = min(last + beyond, len(self.sizes))
            if runs and start <= runs[-1].stop:
                runs[-1] = range(runs[-1].start, max(stop, runs[-1].stop))
            else:
                runs.append(range(start, stop))
        return runs

    def byte_ranges(self, frames: Sequence[int] | Indices) -> list[tuple[int, int]] | None:
        """The sorted (start, stop) of all that decoding these frames reads. None if unknown."""
        if self.codec is None:
            return None
        packets = np.concatenate([np.arange(run.start, run.stop) for run in self.runs(frames)])
        places = zip(self.positions[packets].tolist(), self.sizes[packets].tolist(), strict=True)
        ranges: list[tuple[int, int]] = []
        for start, size in sorted(places):
            if ranges and start <= ranges[-1][1]:
                ranges[-1] = ranges[-1][0], max(start + size, ranges[-1][1])
            else:
                ranges.append((start, start + size))
        return ranges


def starts_of(packets: Indices, keyframes: Indices, ranks: Array) -> Indices:
    """The keyframe that each of these packets needs, or -1. `ranks` sort packets as shown.

    In an open GOP, frames that follow a keyframe but are shown before it need the one before.
    """
    place = np.searchsorted(keyframes, packets, "right") - 1
    known = np.append(keyframes, [-1, -1])
    starts: Indices = known[place - (ranks[packets] < ranks[known[place]])]
    return starts


def orientation_of(matrix: Array) -> Orientation:
    """The quarter turns and mirroring that come nearest to a 3 x 3 display matrix."""
    (a, b), (c, d) = matrix[:2, :2].tolist()
    if abs(b) > abs(a):
        return Orientation(True, flip_rows=b < 0, flip_columns=c < 0)
    return Orientation(False, flip_rows=d < 0, flip_columns=a < 0)
