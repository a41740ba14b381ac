"""The images and clips that a table's rows name or hold."""

import asyncio
import dataclasses
import functools
import os
import re
import threading
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aioloader.caching.origins import local_version
from aioloader.codecs import native
from aioloader.codecs.audio import EncodedAudio
from aioloader.codecs.image import EncodedImage
from aioloader.codecs.segments import EncodedSegment, Span
from aioloader.codecs.video.encoded import EncodedVideo
from aioloader.codecs.video.segments import segment_of
from aioloader.errors import AioloaderError, FormatError, SourceNotFoundError, StorageError
from aioloader.formats.conversion.remote_clips import read_remote_segment
from aioloader.formats.conversion.values import is_missing
from aioloader.formats.videos.files import video_at
from aioloader.formats.videos.remote import RemoteVideo
from aioloader.storage import locations
from aioloader.storage.files import File, Files
from aioloader.storage.router import Storage

T = TypeVar("T")

_REQUESTS_AT_ONCE = 64
_DRIVE = re.compile(r"[A-Za-z]:/")


class RowError(FormatError):
    """A fault in a row, whose place in its file is yet to be added."""


class MediaColumns(NamedTuple):
    """By the names that the rows have."""

    images: tuple[Any, ...]
    audio: tuple[Any, ...]
    video: tuple[Any, ...]
    offset: Any
    duration: Any
    suffix: str | None
    root: str | None
    image_mode: str | None
    files: Files

    @property
    def names(self) -> tuple[Any, ...]:
        return *self.images, *self.audio, *self.video


class _Named(NamedTuple):
    """A file that is yet to be read, and the place in a sample where it goes."""

    location: str
    is_image: bool
    row: int
    holder: Any
    key: Any


class MediaReader:
    """For the rows of one table. Its calls block."""

    def __init__(self, columns: MediaColumns, table: File) -> None:
        self._columns, self._table = columns, table
        self._root = columns.root or locations.folder_of(table.location)
        self._prefix = None if locations.is_remote(self._root) else os.path.join(self._root, "")
        self.has_read = threading.Event()
        """Set once a row has named a file in place of holding its bytes."""

    def fill(self, samples: list[Any]) -> None:
        """In place. An exception takes the place of a sample whose file can't be read."""
        named: list[_Named] = []
        for row, sample in enumerate(samples):
            if not isinstance(sample, Exception):
                try:
                    named += self._plan(row, sample)
                except FormatError as error:
                    samples[row] = RowError(str(error))
                except StorageError as error:
                    samples[row] = error
        for one, data in zip(named, self._read([one.location for one in named]), strict=True):
            if isinstance(data, Exception):
                samples[one.row] = data
            else:
                one.holder[one.key] = self._encoded(data, one.is_image)

    def versions(self, sample: Any) -> str | None:
        """Of the files that a row names. None if one is remote, or can't be read."""
        if isinstance(sample, Exception):
            return None
        cells = [sample[name] for name in self._columns.names]
        try:
            values = [
                self._content(v, "") for c in cells for v in (c if isinstance(c, list) else [c])
            ]
            places = [self._locate(value) for value in values if isinstance(value, str)]
            if any(map(locations.is_remote, places)):
                return None
            return "".join(f" {local_version(place)}" for place in places)
        except (OSError, ValueError, AioloaderError):  # reading it will say what is wrong
            return None

    def _plan(self, row: int, sample: dict[Any, Any]) -> list[_Named]:
        columns, named = self._columns, []
        span = None
        if columns.offset is not None or columns.duration is not None:
            span = Span.of(_seconds(sample, columns.offset), _seconds(sample, columns.duration))
        for name in columns.names:
            is_image, places = name in columns.images, [(sample, name)]
            if isinstance(values := sample[name], list):
                sample[name] = values = list(values)  # a block may share its own
                places = [(values, place) for place in range(len(values))]  # type: ignore[misc]
            for holder, key in places:
                content = self._content(holder[key], name)
                if isinstance(content, str):
                    content = self._locate(content)
                if name in columns.video:
                    holder[key] = self._video(content, span)
                elif span is not None and not is_image:
                    holder[key] = self._segment(content, span)
                elif isinstance(content, str):
                    named.append(_Named(content, is_image, row, holder, key))
                else:
                    holder[key] = self._encoded(content, is_image)
        return named

    def _content(self, cell: Any, column: Any) -> Any:
        if (suffix := self._columns.suffix) and type(cell) in (str, int) and not is_missing(cell):
            return f"{cell}{suffix}"
        return _content(cell, column)

    def _encoded(self, content: Any, is_image: bool) -> Any:
        if not isinstance(content, bytes):
            return content
        if is_image:
            return EncodedImage(content, self._columns.image_mode)
        return EncodedAudio(content)

    def _video(self, content: Any, span: Span | None) -> Any:
        if isinstance(content, str):
            content = _with_either_accents(
                functools.partial(video_at, self._columns.files), content
            )
        elif isinstance(content, bytes):
            content = EncodedVideo(content)
        if span is None:
            return content
        if isinstance(content, RemoteVideo):
            return dataclasses.replace(content, span=span)
        if not isinstance(content, EncodedVideo):
            raise FormatError("offset and duration need a video file, and this is none")
        return segment_of(content, span)

    def _segment(self, content: Any, span: Span) -> Any:
        if not isinstance(content, str):
            clip = self._encoded(content, is_image=False)
            if not isinstance(clip, EncodedAudio):
                raise FormatError("offset and duration need a sound file, and this is none")
            return EncodedSegment(clip.data, span, clip)
        if locations.is_remote(content):
            return read_remote_segment(self._columns.files, content, span)
        file = _with_either_accents(self._columns.files.open, content)
        return EncodedSegment(b"", span, file.location, file.size)

    def _locate(self, path: str) -> str:
        """A table from elsewhere must not be able to name any file or host that it likes."""
        if not self.has_read.is_set():
            self.has_read.set()
        if "\0" in path:
            raise FormatError(f"{path!r:.60} is no file's name")
        if not (self._table.remote or locations.is_remote(path)):
            path = path.replace("\\", "/")
            if path.startswith("/") or _DRIVE.match(path):
                return path
            if self._prefix is not None:
                return self._prefix + path
        return locations.under(self._root, path, "it")

    def _read(self, places: list[str]) -> list[bytes | Exception]:
        files = self._columns.files
        remote = [place for place in places if locations.is_remote(place)]
        local = [place for place in places if not locations.is_remote(place)] if remote else places
        found: dict[str, Any] = dict(zip(local, native.read_files(local), strict=True))
        for path in [path for path, data in found.items() if data is None]:
            try:
                file = _with_either_accents(files.open, path)  # which refuses a pipe
                found[path] = files.read(file.location)
            except StorageError as error:
                found[path] = error
        if remote:
            found |= files.call(lambda storage: _read_remote(storage, remote))
        return [found[place] for place in places]


async def _read_remote(storage: Storage, places: list[str]) -> dict[str, bytes | Exception]:
    slots, distinct = asyncio.Semaphore(_REQUESTS_AT_ONCE), list(dict.fromkeys(places))

    async def read(location: str) -> bytes | Exception:
        async with slots:
            try:
                return await storage.read(location)
            except Exception as error:
                return error

    return dict(zip(distinct, await asyncio.gather(*map(read, distinct)), strict=True))


def _with_either_accents(open_file: Callable[[str], T], path: str) -> T:
    """macOS may store an accent apart from its letter, and people type them as one."""
    try:
        return open_file(path)
    except SourceNotFoundError:
        spellings = unicodedata.normalize("NFD", path), unicodedata.normalize("NFC", path)
        if (found := next(filter(os.path.exists, spellings), None)) is None:
            raise
        return open_file(found)


def _content(value: Any, column: Any) -> Any:
    """A path, a file's bytes, or what the format has itself taken for an image or a clip."""
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        value = value["path"] if value["bytes"] is None else value["bytes"]
    if is_missing(value):
        raise FormatError(f'the column "{column}" names no file')
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1:
        return value.tobytes()
    decoded = isinstance(value, np.ndarray) and value.ndim > 1
    if not (decoded or isinstance(value, str | bytes | EncodedImage | EncodedAudio | EncodedVideo)):
        raise FormatError(f'the column "{column}" holds {value!r:.60}, which is no path or file')
    return bytes(value) if isinstance(value, np.bytes_) else value


def _seconds(sample: Mapping[Any, Any], column: Any) -> float | None:
    if column is None or is_missing(value := sample[column]):
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise FormatError(f'the column "{column}" holds {value!r:.60}, not seconds') from None
