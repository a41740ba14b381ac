"""A remote video, of which a clip fetches the header and then only its own packets."""

import contextlib
import copy
import functools
import weakref
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from aioloader.caching.origins import versions_read
from aioloader.codecs.segments import Span
from aioloader.codecs.video import mp4
from aioloader.codecs.video.container import VIDEO_STARTS, Source
from aioloader.codecs.video.encoded import EncodedVideo, LazyVideo
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.segments import segment_of, within
from aioloader.formats.shared import sources
from aioloader.formats.videos.indexes import Indexed, indexes
from aioloader.runtime.lanes import aside
from aioloader.runtime.threads import shared_pool
from aioloader.sample import LINKED
from aioloader.storage.files import Files
from aioloader.storage.interface import Content, Info
from aioloader.storage.ranges import FetchedRanges, fetch_range, fetch_ranges
from aioloader.storage.router import Storage
from aioloader.storage.transport import ChangedError, Request
from aioloader.transforms.base import Rng
from aioloader.transforms.clip_head import ClipHead

_NEVER_INDEXED = (".mkv", ".webm", ".avi")
_HEAD_BYTES = 32 * 1024  # the whole header of about half a minute
_SHORT_BYTES = 256 * 1024  # parts of it would take more requests, and hardly fewer bytes
_TAIL_BYTES = 4 * 1024 * 1024
"""If no more than this follows the frames, it is taken for the header, and fetched at once."""
_LARGEST_HEADER = 64 * 1024 * 1024
_MOST_BOXES = 16


@dataclass(frozen=True, repr=False, eq=False)
class RemoteVideo(EncodedVideo):
    """A link, for `stages.links`. Decoding it as it is blocks, and reads the whole file."""

    files: Files
    location: str
    span: Span | None = None

    _measured_as: ClassVar[int] = LINKED
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"EncodedVideo({sources.shown([self.location])})"

    def _source(self) -> Source:
        if "_whole" not in vars(self):  # read twice, it could be two versions
            vars(self)["_whole"] = self.files.read(self.location)
        return bytes(vars(self)["_whole"])

    def _index(self, whole: bool = False) -> VideoIndex:
        return within(super()._index(whole and self.span is None), self.span)

    async def _fetch(self, clip: ClipHead | None, rng: Rng) -> EncodedVideo:
        """What `clip` needs if it draws from `rng`, or else all that decoding does."""
        video, info = await self.files.run(lambda storage: self._needed(storage, clip, rng))
        if (heard := versions_read.get()) is not None:
            heard[self.location] = info
        return segment_of(video, self.span)

    async def _needed(
        self, storage: Storage, clip: ClipHead | None, rng: Rng
    ) -> tuple[EncodedVideo, Info]:
        if not (clip or self.span) or sources.name_of(self.location).endswith(_NEVER_INDEXED):
            return _whole(await storage.remote.fetch(Request(self.location)))
        key = weakref.ref(self.files), self.location
        if known := indexes.get(key):
            with contextlib.suppress(ChangedError):  # since an earlier clip, which is no fault
                return await self._part(storage, known, clip, copy.deepcopy(rng))
        head = await storage.remote.fetch(Request(self.location, 0, _HEAD_BYTES))
        if (size := head.info.size) is not None and size <= _SHORT_BYTES:
            indexes.put(key, Indexed(head.info, None))
            rest = await fetch_range(storage, self.location, head.info, len(head.data), size)
            return EncodedVideo(head.data + rest), head.info
        known = await self._indexed(storage, head)
        if head.info.pins_bytes:  # or nothing would tell that the header is out of date
            indexes.put(key, known)
        return await self._part(storage, known, clip, rng)

    async def _part(
        self, storage: Storage, known: Indexed, clip: ClipHead | None, rng: Rng
    ) -> tuple[EncodedVideo, Info]:
        info, index = known.info, known.index
        if index is not None:
            shown = within(index, self.span)
            ranges = shown.byte_ranges(clip.draw(shown, rng) if clip else range(len(shown)))
        if index is None or ranges is None:
            return _whole(await storage.remote.fetch(Request(self.location)))
        fetched = await fetch_ranges(storage, self.location, info, ranges)
        file = self.files.remote(self.location, info)
        source: Any = functools.partial(FetchedRanges, file, *fetched)
        return _FetchedVideo(data=fetched.data, source=source, index=index), info

    async def _indexed(self, storage: Storage, head: Content) -> Indexed:
        if (movie := await self._movie(storage, head)) is None:
            return Indexed(head.info, None)
        async with aside(queueing=True):
            return Indexed(
                head.info, await shared_pool.run(mp4.header_index, movie, head.info.size)
            )

    async def _movie(self, storage: Storage, head: Content) -> bytes | None:
        """The `moov` box. With None, the decoder is left to make what it can of the whole file."""
        held, info = head
        if info.size is None or not ((kind := VIDEO_STARTS.match(held)) and kind["mov"]):
            return None
        read = functools.partial(fetch_range, storage, self.location, info)
        position = 0  # of `held`
        for _ in range(_MOST_BOXES):
            if (left := info.size - position) < mp4.BOX_HEADER_BYTES:
                break
            if len(held) < mp4.BOX_HEADER_BYTES:
                held = await read(
                    position, position + (left if left <= _TAIL_BYTES else _HEAD_BYTES)
                )
            name, header, size = mp4.box_at(held, left)
            if not header <= size <= left or (name == b"moov" and size > _LARGEST_HEADER):
                break
            if name == b"moov":
                return held[:size] + await read(position + len(held), position + size)
            held, position = held[size:], position + size
        return None


class _FetchedVideo(LazyVideo):
    def __deepcopy__(self, copies: object) -> Self:
        return self  # a cache's copy would bring connections of its own


def _whole(content: Content) -> tuple[EncodedVideo, Info]:
    return EncodedVideo(content.data), content.info._replace(size=len(content.data))
