"""Indexes of large files, kept on disk. One that is stale, damaged or can't be kept is rebuilt.

A file is a line of JSON, and then each array of the index in turn, little-endian.
"""

import contextlib
import hashlib
import json
import os
import time
import uuid
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from aioloader.formats.records.index import Index
from aioloader.storage.cache import default_folder
from aioloader.storage.files import File

VERSION = 1

_SMALLEST_FILE = 4 * 1024 * 1024
_UNUSED_SECONDS = 30 * 24 * 3600
_DTYPES = ("<i8", "<i8", "<u4", "<u4", "<u4", "<u4", "<i8")

_pruned: set[Path] = set()


def folder() -> Path:
    return default_folder() / f"indexes-v{VERSION}"


class IndexCache:
    """`recipe` names the format, and every option that could change the index. With None,
    nothing is kept."""

    def __init__(self, file: File, recipe: str | None) -> None:
        self._usable = (
            recipe is not None and file.size >= _SMALLEST_FILE and file.identity is not None
        )
        self._identity = [file.identity, file.size]
        key = f"{recipe}\n{file.location}".encode(errors="surrogatepass")
        self._name = hashlib.sha256(key).hexdigest()

    def load(self) -> tuple[Index, Any] | None:
        if not self._usable:
            return None
        path = folder() / self._name
        try:
            with open(path, "rb") as file:
                header = json.loads(file.readline())
                if (header["version"], header["file"]) != (VERSION, self._identity):
                    return None
                sizes = zip(_DTYPES, header["sizes"], strict=True)
                arrays = [np.fromfile(file, dtype, size) for dtype, size in sizes]
            if header["crc32"] != _checksum(arrays, header["findings"]):
                return None
        except (OSError, ValueError, KeyError, TypeError, MemoryError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return Index(*arrays)._replace(strays=arrays[-1].reshape(-1, 3)), header["findings"]

    def save(self, index: Index, findings: Any) -> None:
        if not self._usable:
            return
        arrays = [np.asarray(*pair).ravel() for pair in zip(index, _DTYPES, strict=True)]
        header = {
            "version": VERSION,
            "file": self._identity,
            "sizes": [array.size for array in arrays],
            "findings": findings,
            "crc32": _checksum(arrays, findings),
        }
        scratch = folder() / f"{self._name}.{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):
            try:
                scratch.parent.mkdir(parents=True, exist_ok=True)
                with open(scratch, "wb") as file:
                    file.writelines([json.dumps(header).encode(), b"\n", *(a.data for a in arrays)])
                os.replace(scratch, scratch.with_name(self._name))
            finally:
                scratch.unlink(missing_ok=True)
            if scratch.parent not in _pruned:
                _pruned.add(scratch.parent)
                remove(older_than=_UNUSED_SECONDS)


def remove(older_than: float = -np.inf) -> int:
    """Gives how many went."""
    removed = 0
    for path in folder().glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > older_than:
                path.unlink()
                removed += 1
    return removed


def _checksum(arrays: list[Any], findings: Any) -> int:
    checksum = zlib.crc32(json.dumps([findings, [array.size for array in arrays]]).encode())
    for array in arrays:
        checksum = zlib.crc32(array, checksum)
    return checksum
