"""A segment of a remote sound file, of which only some ranges are fetched."""

import io
from typing import Any

from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.segments import EncodedSegment, Span, seek_and_read
from aioloader.storage.files import FileObject, Files

_REQUEST_BYTES = 256 * 1024


def read_remote_segment(files: Files, location: str, span: Span) -> Any:
    """Decoded where it could seek, since only the decoder knows which bytes it needs next."""
    file = files.open(location, _REQUEST_BYTES)
    if file.size > len(file.head):
        ranges = _Ranges(file)
        audio = seek_and_read(io.BufferedReader(ranges, _REQUEST_BYTES), file.head, span)
        if ranges.error is not None:
            raise ranges.error
        if audio is not None:
            return audio
    clip = EncodedAudio(file.read(0, file.size))
    return EncodedSegment(clip.data, span, clip)


class _Ranges(FileObject):
    error: BaseException | None = None
    """Kept, since an exception can't pass through libsndfile."""

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.error is not None:
            return 0
        try:
            data = self._file.read(self._position, self._position + len(buffer))
        except BaseException as error:
            self.error = error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
