"""Unpacking an archive without letting it touch anything outside its folder.

`tarfile`'s own filter is missing before Python 3.11.4, and has been escaped through chains of
links. Here no link exists until every file is written.
"""

import bz2
import gzip
import lzma
import os
import posixpath
import re
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from aioloader.errors import FormatError, StorageError

SUFFIX = re.compile(r"(\.tar(\.(gz|bz2|xz))?|\.tgz|\.tbz2?|\.txz|\.zip|\.gz|\.bz2|\.xz)$", re.I)

_CHUNK_BYTES = 1024 * 1024
_DECOMPRESSORS: dict[bytes, Callable[[Path], IO[bytes] | gzip.GzipFile]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
_UNSUPPORTED = (NotImplementedError, RuntimeError)  # zipfile's words for Deflate64 and passwords


class ArchiveError(StorageError, FormatError):
    pass


class _Refused(Exception):
    pass


def unpack(archive: Path, name: str, folder: Path, source: str, stop: threading.Event) -> None:
    """Fill the new `folder` from a zip, a tar, or one compressed file called `name`."""
    folder.mkdir()
    with open(archive, "rb") as file:
        start = file.read(8)
    decompress = next((d for magic, d in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    try:
        if _is_tar(archive):
            _untar(archive, folder, stop)
        elif start.startswith(b"PK"):
            _unzip(archive, folder, stop)
        elif decompress is not None:
            with decompress(archive) as content:
                _write(content, folder / (SUFFIX.sub("", name) or "data"), stop)
        else:
            raise _Refused("it is not a zip, tar, gzip, bzip2 or xz file")
    except (_Refused, *_DAMAGE, *_UNSUPPORTED) as error:
        raise ArchiveError(f"can't extract {source}: {error}") from None


def _is_tar(archive: Path) -> bool:
    """Any file that starts with zeros would pass for an empty one."""
    try:
        with tarfile.open(archive) as members:
            return next(iter(members), None) is not None
    except tarfile.TarError:
        return False


def _inside(name: str, member: str) -> str:
    path = posixpath.normpath(name.replace("\\", "/"))
    if path.startswith("/") or path.split("/")[0] == ".." or os.path.splitdrive(path)[0]:
        raise _Refused(f"its member {member!r} leads outside the folder")
    return path


def _write(
    content: IO[bytes] | gzip.GzipFile, path: Path, stop: threading.Event, executable: bool = False
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags, 0o777 if executable else 0o666), "wb") as file:
        while not stop.is_set():
            if not file.write(content.read(_CHUNK_BYTES)):
                return
    raise _Refused("it was cancelled")


def _unzip(archive: Path, folder: Path, stop: threading.Event) -> None:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            path = folder / _inside(member.filename, member.filename)
            if member.filename.endswith(("/", "\\")):
                path.mkdir(parents=True, exist_ok=True)
            else:
                with members.open(member) as content:
                    _write(content, path, stop)


def _untar(archive: Path, folder: Path, stop: threading.Event) -> None:
    links = []
    with tarfile.open(archive) as members:
        for member in members:
            name = _inside(member.name, member.name)
            if member.isdir():
                (folder / name).mkdir(parents=True, exist_ok=True)
            elif member.issym() or member.islnk():
                base = posixpath.dirname(name) if member.issym() else ""
                links.append((name, _inside(posixpath.join(base, member.linkname), name), member))
            elif member.isfile() and (content := members.extractfile(member)):
                _write(content, folder / name, stop, executable=bool(member.mode & 0o100))
            else:
                raise _Refused(f"its member {name!r} is a device or a pipe")
        # tarfile takes a cut between members for the end.
        assert members.fileobj is not None
        members.fileobj.seek(members.offset)
        if members.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise _Refused("it is cut short")
        while members.fileobj.read(_CHUNK_BYTES):  # gzip's checksum comes last
            pass
    symbolic = {name for name, _, member in links if member.issym()}
    for name, target, member in sorted(links, key=lambda link: link[2].issym()):
        if symbolic.intersection(parent.as_posix() for parent in Path(name).parents):
            raise _Refused(f"its link {name!r} lies within another link")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            os.symlink(os.path.relpath(folder / target, (folder / name).parent), folder / name)
        elif target != name:  # as tar records a file that it was given twice
            os.link(folder / target, folder / name)


def merge(unpacked: Path, folder: Path, last: str = "") -> None:
    """Move what was unpacked into place. A link that is already there is replaced, not followed."""
    if not folder.is_dir():
        os.replace(unpacked, folder)
        return
    for entry in sorted(unpacked.iterdir(), key=lambda entry: entry.name == last):
        there = folder / entry.name
        if there.is_symlink():
            there.unlink()
        if entry.is_dir() and not entry.is_symlink():
            merge(entry, there)
        else:
            os.replace(entry, there)
