"""A folder of videos, with a subfolder for each class."""

from aioloader import extras
from aioloader.codecs.video.encoded import EXTENSIONS, EncodedVideo
from aioloader.formats.folder_scan import FolderIndex
from aioloader.formats.folders import ClassFolder
from aioloader.formats.shared import sources
from aioloader.formats.videos.files import video_at
from aioloader.sample import Encoded
from aioloader.storage.router import Storage


class VideoFolder(ClassFolder):
    """MP4, MOV, Matroska, WebM and AVI files as `{"video", "label"}`, found as `ImageFolder`'s are.

    Of a long local file or a remote MP4, a leading `RandomClip` or `UniformClip` reads only a part.
    """

    _file_field, _file_nouns, _file_endings = "video", "videos", EXTENSIONS

    async def _make_index(self, storage: Storage) -> FolderIndex:
        extras.check("av", "video", "VideoFolder")
        return await super()._make_index(storage)

    def _encoded_file(self, data: bytes) -> EncodedVideo:
        return EncodedVideo(data)

    def _has_a_file_each(self) -> bool:
        return False  # which would read them whole

    def _in_parts(self, location: str) -> Encoded | None:
        if not self._claims(sources.name_of(location)) or self._indexed().zips.find(location):
            return None
        return video_at(self._files_in_parts, location)
