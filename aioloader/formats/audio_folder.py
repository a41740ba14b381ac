"""A folder of sound files, with a subfolder for each class."""

from aioloader.codecs.audio import EXTENSIONS, EncodedAudio
from aioloader.formats.folders import ClassFolder


class AudioFolder(ClassFolder):
    """WAV, FLAC, MP3 and Ogg files as `{"audio", "label"}`, found as `ImageFolder`'s are."""

    _file_field, _file_nouns, _file_endings = "audio", "sound files", EXTENSIONS

    def _encoded_file(self, data: bytes) -> EncodedAudio:
        return EncodedAudio(data)
