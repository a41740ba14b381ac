"""A video file that waits for the decode stage."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aioloader.codecs.limits import check_video_size
from aioloader.codecs.video.container import Source
from aioloader.codecs.video.frames import decode_frames
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.indexing import read_index
from aioloader.sample import Encoded, Indices, Video

EXTENSIONS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_DECODER_BYTES_PER_PIXEL = 24  # its reference frames, and one frame in RGB


@dataclass(frozen=True, repr=False)
class EncodedVideo(Encoded):
    """A video file's bytes: MP4, MOV, Matroska, WebM or AVI."""

    def decode(self) -> Video:
        """Every frame, upright, as uint8 RGB."""
        return self._clip(np.arange(len(self._index(whole=True))))

    def decode_nbytes(self) -> int:
        index = self._index(whole=True)
        check_video_size(len(index), index.height, index.width)
        return decoder_nbytes(index) + 3 * len(index) * index.height * index.width

    def _clip(self, chosen: Indices) -> Video:
        index = self._index()
        check_video_size(len(chosen), index.height, index.width)
        frames = np.empty((len(chosen), *index.shape[1:]), np.uint8)
        decode_frames(self._source(), index, chosen, frames.__setitem__)
        return Video(frames, index.times[chosen])

    def _source(self) -> Source:
        return self.data

    def _index(self, whole: bool = False) -> VideoIndex:
        """It is kept, since the memory budget asks for it before decoding does."""
        if (index := vars(self).get("_known_index")) is None:
            index = vars(self)["_known_index"] = read_index(self._source(), whole)
        return index

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fields = {name: value for name, value in vars(self).items() if name != "_known_index"}
        return fields, {"data": self.data}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LazyVideo(EncodedVideo):
    """A video of which only the parts that are needed are read, from `source`.

    `data` is not decoded: it may hold what the source has fetched, so that the budget counts it.
    """

    data: bytes = b""
    source: Source
    index: VideoIndex | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__

    def _source(self) -> Source:
        return self.source

    def _index(self, whole: bool = False) -> VideoIndex:
        return super()._index(whole) if self.index is None else self.index

    def __repr__(self) -> str:
        return "EncodedVideo(...)"


def decoder_nbytes(index: VideoIndex) -> int:
    return _DECODER_BYTES_PER_PIXEL * index.height * index.width
