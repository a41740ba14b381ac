"""A clip step that begins a chain, and the geometric steps after it, done while decoding.

Each frame is brought to its final size as it leaves the decoder, so the clip is never held at full
size. Where `ToTensor` and arithmetic follow directly, the same pass does those too.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader.codecs import native
from aioloader.codecs.decode import decode_sample, decoded_nbytes
from aioloader.codecs.limits import MAX_VIDEO_BYTES, check_video_size
from aioloader.codecs.resize import INTERPOLATIONS, own_copy
from aioloader.codecs.video.encoded import EncodedVideo, decoder_nbytes
from aioloader.codecs.video.frames import decode_frames
from aioloader.codecs.video.index import VideoIndex
from aioloader.sample import Array, Indices, Path, Video, replace_at, value_at
from aioloader.transforms.base import Rng, Transform
from aioloader.transforms.clips import ClipStep
from aioloader.transforms.following import move_targets
from aioloader.transforms.geometry import Geometric
from aioloader.transforms.head import Head, leading_geometric
from aioloader.transforms.moves import Move, Scale, apply_moves, leading_flips
from aioloader.transforms.per_frame import choose_entries
from aioloader.transforms.plans import Place, Plan, blank
from aioloader.transforms.tail import Tail


class ClipHead:
    """`before` steps come before these. `tail` is set if it is all that comes after them."""

    def __init__(
        self, step: ClipStep, geometric: Sequence[Geometric], before: int, tail: Tail | None
    ) -> None:
        self.step, self._geometric, self._before, self._tail = step, geometric, before, tail

    def draw(self, index: VideoIndex, rng: Rng) -> Indices:
        """The clip's frames. This is the first draw that the chain makes from `rng`."""
        return self.step._choose(index.times, rng)

    def decode_nbytes(self, sample: Any, path: Path) -> int:
        need = decoded_nbytes(replace_at(sample, path, None))
        with contextlib.suppress(Exception):  # decoding reports it
            index = value_at(sample, path)._index()
            head = self._head_for(sample, path)
            moves, _ = head.draw(index.height, index.width, np.random.default_rng(0))
            height, width = _size_after(moves, index)
            clip = 3 * self.step.frames * height * width
            need += clip + decoder_nbytes(index) if clip <= MAX_VIDEO_BYTES else 0
        return need

    def plan(self, sample: Any, path: Path, rng: Rng, place: Place | None) -> Plan:
        return Plan(None, lambda _: self._decode(sample, path, rng, place))

    def _decode(self, sample: Any, path: Path, rng: Rng, place: Place | None) -> tuple[Any, int]:
        video: EncodedVideo = value_at(sample, path)
        index = video._index()
        chosen = self.draw(index, rng)
        head = self._head_for(sample, path)
        moves, drawn = head.draw(index.height, index.width, rng)
        shape = len(chosen), *_size_after(moves, index), 3
        check_video_size(*shape[:3])
        times = index.times[chosen]
        sample = decode_sample(replace_at(sample, path, Video(blank(*shape), times)))
        sample = choose_entries(sample, path, index.shape, chosen, self.step)
        if drawn:
            sample = move_targets(sample, path, index.height, index.width, moves, head.steps[0])

        clip: Any
        done = self._before + 1 + drawn
        tail = self._tail if native.extension and drawn == len(self._geometric) else None
        if place and tail and (kernel := tail.native_kernel(sample, path)):
            clip, done = place(kernel, path), done + len(tail)
            frames, affine = np.moveaxis(np.asarray(clip), 1, -1), kernel.channel_affine
        else:
            frames, affine = np.empty(shape, np.uint8), None
            clip = Video(frames, times)
        write = functools.partial(_write, frames, moves, affine)
        decode_frames(video._source(), index, chosen, write)
        return replace_at(sample, path, clip), done

    def _head_for(self, sample: Any, path: Path) -> Head:
        """The geometric steps, unless they are for another of the sample's fields."""
        with contextlib.suppress(ValueError):  # the step itself will report this
            if self._geometric and self._geometric[0]._find(sample) == path:
                return Head(self._geometric, 0, None)
        return Head((), 0, None)


def leading_clip(steps: Sequence[Transform], before: int, tail: Tail | None) -> ClipHead | None:
    """The head of these steps, if they begin with a clip step. `tail` is what they end with."""
    if not steps or not isinstance(steps[0], ClipStep):
        return None
    geometric = leading_geometric(steps[1:])
    feeds_tail = tail is not None and 1 + len(geometric) + len(tail) == len(steps)
    return ClipHead(steps[0], geometric, before, tail if feeds_tail else None)


def _size_after(moves: Sequence[Move], index: VideoIndex) -> tuple[int, int]:
    size = index.height, index.width
    for move in moves:
        size = move.size_after(*size)
    return size


def _write(
    frames: Array,
    moves: Sequence[Move],
    affine: native.ChannelAffine | None,
    place: int,
    pixels: Array,
) -> None:
    """One job does the last scaling, the flips after it and the arithmetic."""
    if native.extension is None:
        frames[place] = apply_moves(pixels, moves)
        return
    split = next(at for at in range(len(moves) + 1) if not leading_flips(moves[at:])[2])
    (down, across, _), moves, filter = leading_flips(moves[split:]), moves[:split], "nearest"
    if moves and isinstance(last := moves[-1], Scale):
        moves, filter = moves[:-1], last.interpolation
    pixels = apply_moves(pixels, moves)
    source = pixels if native.takes(pixels) else own_copy(pixels)
    box, target = (0, 0, source.shape[0], source.shape[1]), frames[place, ::down, ::across]
    native.run([native.Job(source, None, box, INTERPOLATIONS.index(filter), target, affine)])
