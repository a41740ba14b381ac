"""Opening a video's file, for Python and for FFmpeg."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

from aioloader import extras
from aioloader.errors import FormatError

Source: TypeAlias = bytes | Callable[[], IO[bytes]]
"""A file's bytes, or a function that opens a seekable file, which is then closed."""

# FFmpeg is never left to guess: it would also take a playlist, and open the files that it names.
VIDEO_STARTS = re.compile(
    rb"(?P<mov>....(ftyp|styp|moov|mdat|wide|free|skip|pnot))"
    rb"|(?P<matroska>\x1aE\xdf\xa3)|(?P<avi>RIFF....AVI )",
    re.DOTALL,
)
_BUFFER_BYTES = 256 * 1024  # each read of a Python file takes the GIL


def library() -> Any:
    try:
        return extras.require("av", "video", "Decoding video")
    except ImportError as error:
        advice = "To get a tar's or a table's videos as they are stored, pass decode_video=False"
        raise ImportError(f"{error}. {advice}") from error.__cause__


def damaged(reason: str) -> FormatError:
    return FormatError(f"the video is damaged: {reason}")


def truncated() -> FormatError:
    return FormatError("the video is truncated")


def open_file(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source()


def read_at(file: IO[bytes], position: int, size: int) -> bytes:
    file.seek(position)
    data = file.read(size)
    while len(data) < size and (more := file.read(size - len(data))):
        data += more
    return data


def format_of(file: IO[bytes]) -> str:
    start = read_at(file, 0, 12)
    if (found := VIDEO_STARTS.match(start)) and found.lastgroup:
        return found.lastgroup
    what = f"it starts with {start!r}" if start else "it is empty"
    raise FormatError(f"the file is not an MP4, MOV, Matroska, WebM or AVI video: {what}")


@contextlib.contextmanager
def ffmpeg_errors() -> Iterator[None]:
    """FFmpeg also says that it is out of memory when a header asks for more than it allows."""
    try:
        yield
    except library().FFmpegError as error:
        raise damaged(error.strerror) from error


@contextlib.contextmanager
def open_stream(source: Source, format: str | None = None) -> Iterator[Any]:
    """The best video stream, whose container is closed afterwards."""
    av = library()
    with open_file(source) as file, ffmpeg_errors():
        format = format or format_of(file)
        file.seek(0)
        # Before 19, a title that isn't UTF-8 is an error.
        lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
        with av.open(
            file,
            "r",
            format=format,
            # With no decoder allowed, opening doesn't decode frames to learn about the streams.
            container_options={
                "protocol_whitelist": "file",
                "codec_whitelist": "none",
                "probesize": "32",
            },
            buffer_size=_BUFFER_BYTES,
            **lenient,
        ) as container:
            yield _best_stream(container)


def _best_stream(container: Any) -> Any:
    """As FFmpeg ranks them, but never cover art, and whatever it has read so far."""
    kinds = library().stream.Disposition
    stills = kinds.attached_pic | kinds.timed_thumbnails | kinds.still_image
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise FormatError("the file has no video stream")

    def rank(stream: Any) -> tuple[bool, bool, int]:
        bit_rate = stream.codec_context and stream.codec_context.bit_rate
        return bool(stream.disposition & kinds.default), stream.frames != 1, bit_rate or 0

    best = max(streams, key=rank)
    if best.codec_context is None:
        raise FormatError("PyAV has no decoder for the video's codec")
    return best
