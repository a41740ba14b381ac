"""A video's index, by the quickest way that is exact."""

from aioloader.codecs.video import mp4
from aioloader.codecs.video.container import Source, format_of, library, open_file
from aioloader.codecs.video.index import VideoIndex
from aioloader.codecs.video.scan import scan


def read_index(source: Source, whole: bool = False) -> VideoIndex:
    """With `whole`, no time is spent on a video that is too large to be decoded whole."""
    library()
    with open_file(source) as file:
        if format_of(file) == "mov":
            index = mp4.header_index(mp4.read_movie(file), file.seek(0, 2))
            if index is not None:
                return index
    return scan(source, whole=whole)
