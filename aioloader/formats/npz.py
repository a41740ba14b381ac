"""NumPy's `.npz`: a zip of `.npy` files. Nothing is ever unpickled."""

import contextlib
import io
import math
import re
import struct
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

from aioloader.codecs.npy import HEADER_BYTES, Header, read_header
from aioloader.errors import AioloaderError, ColumnError, FormatError
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.dataset import FormatDataset, Source, TableOptions
from aioloader.formats.shared.part import BLOCK_BYTES, Part, Piece, Position, even_edges
from aioloader.formats.shared.projection import Choice, Projection, listed, match
from aioloader.storage.files import File, FileObject
from aioloader.storage.spool import Copy, Spool

_LOCAL_HEADER = struct.Struct("<26x2H")  # the sizes of the name and of the extra field
_BUFFER_BYTES = 16 * 1024
_MOST_BYTES_CHECKED = 256 * 1024 * 1024


class NpzDataset(FormatDataset):
    """Samples have a field for each array with rows, as `np.savez` named it.

    Stored arrays are read by range. Compressed ones are first unpacked into a temporary file.
    """

    _format = "NumPy .npz"
    _endings = re.compile(r"\.npz$")

    def __init__(self, source: Source, **options: Unpack[TableOptions]) -> None:
        super().__init__(source, **options)
        self._spool = Spool(0)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_spool": Spool(0)}

    def _open_part(self, file: File, first: Any) -> Part:
        return _NpzPart(file, self._projection, first, self._spool, self._block_memory)

    def _open_for_stream(self, files: Iterator[File], first: Any) -> Part:
        """With a spool of its own, so that a copy lasts only as long as its file is read."""
        return _NpzPart(next(files), self._projection, first, None, self._block_memory)


class _Reader(FileObject):
    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if super().seek(offset, whence) < 0:
            raise OSError("it points before its start")
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextlib.contextmanager
def _opened(file: File) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BufferedReader(_Reader(file), _BUFFER_BYTES)) as archive:
            yield archive
    except AioloaderError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        if isinstance(cause := error.__context__, AioloaderError):
            raise cause from None  # zipfile takes any failure to read for a bad file
        raise FormatError(f"{file.name} is truncated or damaged, or is no .npz: {error}") from None


class _Array(NamedTuple):
    """In C order, with its header's offset counted in `source`."""

    header: Header
    source: File | Copy

    def column(self, first: int, end: int) -> Column:
        header = self.header
        size = math.prod(header.shape[1:]) * header.dtype.itemsize
        [data] = self.source.read_many([(header.offset + first * size, header.offset + end * size)])
        rows = header._replace(shape=(end - first, *header.shape[1:]), offset=0).over(data)
        return Objects(rows.tolist()) if rows.dtype.kind in "SU" else Values(rows)


class _NpzPart(Part):
    choice: Choice

    def __init__(
        self,
        file: File,
        projection: Projection,
        first: Part | None,
        spool: Spool | None,
        limit: int,
    ) -> None:
        super().__init__(file)
        self._spool, self._limit, self._arrays = spool, limit, dict[str, _Array]()
        with _opened(file) as archive:
            found = [info for info in archive.infolist() if info.filename.endswith(".npy")]
            self._members = {info.filename.removesuffix(".npy"): info for info in found}
            # An array that isn't chosen may be anything, such as a pickle.
            takes_all = projection.columns is None and projection.features is None
            stored = match(projection.named, self._members, file.name)
            names = self._members if takes_all else stored.values()
            headers = {name: self._header_of(archive, name) for name in names}
        if single := [name for name in stored.values() if not headers[name].shape]:
            raise ColumnError(f'{file.name}: "{single[0]}" is a single value, so it has no rows')
        self._headers = {name: header for name, header in headers.items() if header.shape}
        self.choice = projection.bind(self._headers, file.name, first.choice if first else None)
        lengths = {name: header.shape[0] for name, header in self._headers.items()}
        if len(set(lengths.values())) > 1:
            raise ColumnError(
                f"{file.name} has arrays of different lengths: {listed(lengths.items())}. Choose "
                "some of one length by columns=, or by features= and label="
            )
        count = lengths.popitem()[1]
        self.nbytes = sum(header.size - header.offset for header in self._headers.values())
        if (row_bytes := self.nbytes // max(1, count)) > limit or (count and not self.nbytes):
            raise FormatError(
                f"{file.name} has rows of {row_bytes:,} bytes, and they must have from 1 to "
                f"block_memory={limit:,}"
            )
        self.edges = even_edges(count, row_bytes)

    def _header_of(self, archive: zipfile.ZipFile, name: str) -> Header:
        info, where = self._members[name], f'{self.file.name}, array "{name}"'
        # zipfile would unpack the others with no bound.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{where}: NumPy doesn't compress this way. Save it with np.savez")
        most = info.compress_size * (1032 if info.compress_type else 1)  # deflate's best ratio
        if info.file_size > most or info.compress_size > self.file.size:
            raise ValueError(f'"{name}" has too few bytes for its size')
        with archive.open(info) as member:
            head = member.read(12)
            length = int.from_bytes(head[8 : 10 if head[6:7] == b"\1" else 12], "little")
            head += member.read(min(length, HEADER_BYTES))
        try:
            return read_header(head, info.file_size)
        except ValueError as error:
            raise FormatError(f"{where}: {error}. To go without it, pass columns=") from None

    def index(self) -> None:
        spool = self._spool or Spool(0)
        with _opened(self.file) as archive:
            self._arrays = {name: self._array(archive, name, spool) for name in self._headers}

    def _array(self, archive: zipfile.ZipFile, name: str, spool: Spool) -> _Array:
        info, header, file = self._members[name], self._headers[name], self.file
        chunks = _chunks_of(archive, info)
        if header.fortran:  # a row is spread over the whole array
            if header.size > self._limit:
                raise FormatError(
                    f'{file.name}, array "{name}": in Fortran order it is read whole, and its '
                    f"{header.size:,} bytes are past block_memory={self._limit:,}. Raise that, or "
                    "save np.ascontiguousarray of it"
                )
            chunks = iter([header.over(b"".join(chunks)).tobytes("C")])
            header = header._replace(fortran=False, offset=0)
        elif info.compress_type == zipfile.ZIP_STORED:
            if not file.remote and info.file_size <= _MOST_BYTES_CHECKED:
                deque(chunks, 0)
            start = info.header_offset + _LOCAL_HEADER.size
            start += sum(_LOCAL_HEADER.unpack(file.read(info.header_offset, start)))
            if start + info.file_size > file.size:
                raise ValueError(f'"{name}" lies outside the file')
            return _Array(header._replace(offset=start + header.offset), file)
        copy = Copy(spool)
        deque(copy.filled_from(chunks), 0)
        return _Array(header, copy)

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        self.index()
        return super().pieces(start)

    def block(self, number: int) -> Table:
        first, end = self.edges[number : number + 2].tolist()
        columns = {name: array.column(first, end) for name, array in self._arrays.items()}
        return self.choice.table(columns, end - first, lambda row: self.where(first + row))


def _chunks_of(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """No more than the size that the directory states. The checksum is checked at the end."""
    with archive.open(info) as member:
        while chunk := member.read(BLOCK_BYTES):
            yield chunk
        if member.tell() != info.file_size:
            raise ValueError(f"{info.filename} has {member.tell()} of its {info.file_size} bytes")
