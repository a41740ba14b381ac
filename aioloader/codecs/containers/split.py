"""Any audio file as its clips. The format is told from the content."""

import re

from aioloader.codecs.containers import flac, mp3, ogg, wav
from aioloader.codecs.containers.clip import Clip, after_tags, damaged, truncated, unsupported
from aioloader.errors import FormatError

MOST_STRAY_BYTES = 1024
"""More than this after a clip, if it is no tag, may be samples that the header leaves out."""

_LEFT_TO_LIBSNDFILE = re.compile(rb"FORM|\.snd|dns\.|riff|caff|NIST_1A|Creative Voice")
_UNSUPPORTED = {
    "MP4 or M4A": rb"....ftyp",
    "AAC": rb"\xff[\xf0\xf1\xf8\xf9]|ADIF",
    "Matroska or WebM": rb"\x1a\x45\xdf\xa3",
    "WMA": rb"\x30\x26\xb2\x75",
    "AMR": rb"#!AMR",
    "WavPack": rb"wvpk",
}


def split(data: bytes) -> list[Clip]:
    clips: list[Clip] = []
    offset = after_tags(data, 0)
    while offset < len(data) or not clips:
        if wav.START.match(data, offset):
            found, end = wav.read(data, offset)
        elif data.startswith(flac.START, offset):
            found, end = flac.read(data, offset)
        elif data.startswith(ogg.START, offset):
            found, end = ogg.read(data, offset)
        elif mp3.starts_at(data, offset):
            found, end = mp3.read(data, offset)
        elif not clips:
            return _other(data, offset)
        elif len(data) - offset > MOST_STRAY_BYTES:
            raise damaged(
                f"the {len(data) - offset:,} bytes from byte {offset:,} are neither a tag nor a "
                "part of the clip, so its header may understate its length"
            )
        else:
            break
        clips += found
        offset = after_tags(data, end)
    return clips


def _other(data: bytes, offset: int) -> list[Clip]:
    if not data:
        raise FormatError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FormatError("the file is a Git LFS pointer, not audio: run `git lfs pull`")
    for name, start in _UNSUPPORTED.items():
        if any(re.match(start, data[at : at + 8], re.DOTALL) for at in (0, offset)):
            raise unsupported(name)
    if data.startswith(b"FORM"):
        _check_aiff(data)
    elif not _LEFT_TO_LIBSNDFILE.match(data) and mp3.first_frames(data, offset) < len(data):
        return mp3.read(data, offset)[0]  # a recording of a stream starts within a frame
    return [Clip((data,), 0, 1, len(data), exact=False)]


def _check_aiff(data: bytes) -> None:
    offset = 12
    while offset + 8 <= len(data):
        size, present = int.from_bytes(data[offset + 4 : offset + 8]), len(data) - offset - 8
        if data.startswith(b"SSND", offset) and present < size < 0x7F000000:
            raise truncated(f"{present:,} of {size:,} bytes are there")
        offset += 8 + size + size % 2
