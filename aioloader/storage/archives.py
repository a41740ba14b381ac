"""Unpacking an archive without letting it touch anything outside its folder.

`tarfile`'s own filter is missing before Python 3.11.4, and has been escaped through chains of
links. Here no link exists until every file is written.
"""

import bz2
import filecmp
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
_ALWAYS_ALLOWED_BYTES = 256 * 1024 * 1024
_MOST_GROWTH = 1000  # gzip and zip reach it only on a run of one byte
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying|notice|\.).*", re.IGNORECASE)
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


class _Budget:
    """How much may still be unpacked. Spending also notices a cancellation."""

    def __init__(self, most: int, stop: threading.Event) -> None:
        self._most, self._left, self._stop = most, most, stop

    def spend(self, size: int) -> int:
        self._left -= size
        if self._stop.is_set():
            raise _Refused("it was cancelled")
        if self._left < 0:
            raise _Refused(
                f"it unpacks to over {self._most:,} bytes. If you expect that, pass a larger "
                "max_bytes in storage_options"
            )
        return size


def unpack(
    archive: Path, name: str, folder: Path, source: str, stop: threading.Event, most: int | None
) -> None:
    """Fill the new `folder` from a zip, a tar, or one compressed file called `name`.

    It writes at most `most` bytes, or by default as many as the archive's size makes likely.
    """
    budget = _Budget(
        most or max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * archive.stat().st_size), stop
    )
    folder.mkdir()
    with open(archive, "rb") as file:
        start = file.read(8)
    decompress = next((d for magic, d in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    try:
        if _is_tar(archive):
            _untar(archive, folder, budget)
        elif start.startswith(b"PK"):
            _unzip(archive, folder, budget)
        elif decompress is not None:
            with decompress(archive) as content:
                _write(content, folder / (SUFFIX.sub("", name) or "data"), budget)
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
    content: IO[bytes] | gzip.GzipFile, path: Path, budget: _Budget, executable: bool = False
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags, 0o777 if executable else 0o666), "wb") as file:
        while budget.spend(len(chunk := content.read(_CHUNK_BYTES))):
            file.write(chunk)


def _unzip(archive: Path, folder: Path, budget: _Budget) -> None:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            path = folder / _inside(member.filename, member.filename)
            if member.filename.endswith(("/", "\\")):
                path.mkdir(parents=True, exist_ok=True)
            else:
                with members.open(member) as content:
                    _write(content, path, budget)


def _untar(archive: Path, folder: Path, budget: _Budget) -> None:
    links = []
    with tarfile.open(archive) as members:
        for member in members:
            budget.spend(tarfile.BLOCKSIZE)  # empty files and folders take room too
            name = _inside(member.name, member.name)
            if member.isdir():
                (folder / name).mkdir(parents=True, exist_ok=True)
            elif member.issym() or member.islnk():
                base = posixpath.dirname(name) if member.issym() else ""
                links.append((name, _inside(posixpath.join(base, member.linkname), name), member))
            elif member.isfile() and (content := members.extractfile(member)):
                _write(content, folder / name, budget, executable=bool(member.mode & 0o100))
            else:
                raise _Refused(f"its member {name!r} is a device or a pipe")
        # tarfile takes a cut between members for the end.
        assert members.fileobj is not None
        members.fileobj.seek(members.offset)
        if members.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise _Refused("it is cut short")
        while budget.spend(len(members.fileobj.read(_CHUNK_BYTES))):  # gzip's checksum comes last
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


def first_clash(unpacked: Path, folder: Path) -> Path | None:
    """A data file in `folder` that `merge` would replace with other bytes."""
    for entry in sorted(unpacked.iterdir()):
        there = folder / entry.name
        if entry.is_symlink() or _ABOUT_THE_DATA.fullmatch(entry.name) or not there.exists():
            continue
        if entry.is_dir() and (clash := first_clash(entry, there)):
            return clash
        if entry.is_file() and not filecmp.cmp(entry, there, shallow=False):
            return there
    return None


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
