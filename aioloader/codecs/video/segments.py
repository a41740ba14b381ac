"""Some seconds of a video, as a video whose index has only those frames."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from aioloader.codecs.segments import OVERRUN_SECONDS, Span
from aioloader.codecs.video.container import Source
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.codecs.video.index import VideoIndex
from aioloader.errors import FormatError

_ROUNDING = 0.001  # Matroska keeps times in whole milliseconds


@dataclass(frozen=True, repr=False, eq=False)
class VideoSegment(EncodedVideo):
    video: EncodedVideo
    span: Span

    __eq__, __hash__ = object.__eq__, object.__hash__

    def _source(self) -> Source:
        return self.video._source()

    def _index(self, whole: bool = False) -> VideoIndex:
        return within(self.video._index(), self.span)


def segment_of(video: EncodedVideo, span: Span | None) -> EncodedVideo:
    return video if span is None else VideoSegment(video.data, video, span)


def within(index: VideoIndex, span: Span | None) -> VideoIndex:
    """With the frames that are on the screen during `span`, which counts from the first frame."""
    if span is None:
        return index
    times = index.times - index.times[0]
    length = times[-1] + (times[-1] - times[-2] if len(times) > 1 else OVERRUN_SECONDS)
    end = length if span.duration is None else span.offset + span.duration
    if span.offset > length - _ROUNDING or end > length + OVERRUN_SECONDS:
        raise FormatError(
            f"the video ends at {length:.3f} seconds, so it has no segment at offset "
            f"{span.offset}" + f" with duration {span.duration}" * (span.duration is not None)
        )
    start = int(np.searchsorted(times, span.offset + _ROUNDING, "right")) - 1
    part = slice(start, max(start + 1, int(np.searchsorted(times, end - _ROUNDING))))
    return dataclasses.replace(
        index, times=index.times[part], packets=index.packets[part], starts=index.starts[part]
    )
