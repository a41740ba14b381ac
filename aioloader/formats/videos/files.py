"""The value that stands for a video file, on any storage."""

import functools
import io
import os
from dataclasses import dataclass

from aioloader.codecs.video.encoded import EncodedVideo, LazyVideo
from aioloader.codecs.video.index import VideoIndex
from aioloader.formats.videos.indexes import Indexed, indexes
from aioloader.formats.videos.remote import RemoteVideo
from aioloader.storage import local, locations
from aioloader.storage.files import File, Files
from aioloader.storage.interface import Info
from aioloader.storage.transport import ChangedError

_SHORT_BYTES = 1024 * 1024  # reading these here spares the workers a wait for the disk


def video_at(files: Files, location: str) -> EncodedVideo:
    """It blocks for a local file, and does no I/O for a remote one."""
    if locations.is_remote(location):
        return RemoteVideo(b"", files, location)
    file = files.open(location)
    if file.size <= _SHORT_BYTES:
        return EncodedVideo(files.read(location))
    return _LongVideo(source=functools.partial(_Unchanged, file), file=file)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _LongVideo(LazyVideo):
    """A local file. Its index is kept, since Matroska's and AVI's take a pass over the file."""

    file: File

    def _index(self, whole: bool = False) -> VideoIndex:
        key = self.file.location, self.file.identity
        if (known := indexes.get(key)) is None or known.index is None:
            indexes.put(key, Indexed(Info(self.file.size, None), index := super()._index(whole)))
            return index
        return known.index


class _Unchanged(io.BufferedReader):
    """Its `with` block raises at its end if the file is no longer the one that was found."""

    def __init__(self, file: File) -> None:
        self._file = file
        with local.translated("read", file.location):
            super().__init__(io.FileIO(file.location))

    def __exit__(self, *exception: object) -> None:
        version = local.info_from(os.fstat(self.fileno())).version
        self.close()
        if version != self._file.version:
            raise ChangedError.at(self._file.location)
