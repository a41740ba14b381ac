"""The calls to fsspec, all of which block."""

import contextlib
import hashlib
import posixpath
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aioloader import extras
from aioloader.storage import locations
from aioloader.storage.interface import Info
from aioloader.storage.transport import ChangedError, Failure, Request

_PIECE_BYTES = 4 * 1024 * 1024
# Not fsspec's `ukey`, which hashes the whole entry, and so changes with the time of last access.
_VERSION_KEYS = frozenset(
    {"etag", "md5", "md5hash", "sha", "sha256", "crc", "crc32c", "checksum", "hex", "blob_id"}
    | {"version", "versionid", "version_id", "generation", "date_time", "created", "updated"}
    | {"mtime", "modified", "modify", "lastmodified", "last_modified", "last-modified"}
    | {"modificationtime"}
)


class _Mount(NamedTuple):
    system: Any
    archive: Info | None
    """The file that a chained URL ends in, as it was before `system` opened it."""


class Mounts:
    """A pool of file system objects, each used by one thread at a time.

    Many can't be shared: those for tar and FTP would mix the bytes of two reads.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._idle: dict[object, list[_Mount]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._idle = {}  # fsspec has no common way to close one, so each closes when collected

    def read(self, request: Request) -> Generator[tuple[Info, bytes], None, None]:
        """At least one piece. The file's version is compared after each."""
        location, start = request.location, request.start
        with self._mounted(location) as (mount, path), contextlib.ExitStack() as stack:
            info = _info(mount.system, path, mount.archive)
            if info is None:
                raise Failure("it is a folder")
            if info.size is None:
                raise Failure("its file system doesn't give its size")
            request.check_version(info.version)
            stop = info.size if request.stop is None else min(info.size, request.stop)
            read = _reader(mount.system, path, stack)
            while True:
                end = min(stop, start + _PIECE_BYTES)
                data = bytes(read(start, end)) if start < end else b""
                if _info(mount.system, path, self._archive(location)) != info:
                    raise ChangedError.at(location)
                if len(data) != max(0, end - start):
                    raise Failure(
                        f"asked for {end - start} bytes, its file system gave {len(data)}"
                    )
                if (start := end) >= stop:
                    break
                yield info, data
        yield info, data  # outside, so that the next read can have the mount already

    def find(self, folder: str, depth: int | None) -> list[str]:
        """Relative paths, of which those of folders end in a slash."""
        with self._mounted(folder) as (mount, path):
            mount.system.invalidate_cache()
            # Otherwise a folder that can't be listed would pass for an empty one.
            strict = {} if mount.system.async_impl else {"on_error": "raise"}
            found = mount.system.find(path, maxdepth=depth, withdirs=True, detail=True, **strict)
        prefix = f"{path.strip('/')}/".lstrip("/")
        entries = ((name.strip("/"), entry["type"]) for name, entry in found.items())
        return [
            name.removeprefix(prefix) + "/" * (kind == "directory")
            for name, kind in entries
            if name and name.startswith(prefix)
        ]

    def upload(self, location: str, source: Path) -> None:
        """Under a hidden name first, so that no reader sees a part of it."""
        with self._mounted(location) as ((system, _), path):
            folder = posixpath.dirname(path)
            hidden = posixpath.join(folder, f".aioloader-{uuid.uuid4().hex}.part")
            system.makedirs(folder, exist_ok=True)
            try:
                system.put_file(str(source), hidden)
                system.mv(hidden, path)
            except BaseException:
                with contextlib.suppress(Exception):
                    system.rm_file(hidden)
                raise

    def remove(self, location: str) -> None:
        with self._mounted(location) as (mount, path):
            mount.system.rm_file(path)

    @contextlib.contextmanager
    def _mounted(self, location: str, inner: bool = False) -> Iterator[tuple[_Mount, str]]:
        """A mount whose use fails is not used again, since its connection may be broken."""
        fsspec = _fsspec()
        first, *rest = locations.links(location)
        scheme = locations.split(first).scheme or "file"
        if scheme not in fsspec.registry and scheme not in fsspec.available_protocols():
            raise Failure(f"{locations.URL_RULE}, or with a scheme that fsspec knows")
        kind = fsspec.get_filesystem_class(scheme)
        key = scheme, repr(kind._get_kwargs_from_urls(first)), inner, *rest
        archive = self._archive(location)
        with self._lock:
            idle = self._idle.setdefault(key, [])
            idle[:] = [mount for mount in idle if mount.archive == archive]
            mount = idle.pop() if idle else None
        if mount is None:
            options = {} if inner else dict(self._options)
            if not rest:  # in a chain, fsspec itself takes each scheme's options from its key
                options.pop(scheme, None)
                options |= self._options.get(scheme, {})
            options["skip_instance_cache"] = True
            mount = _Mount(fsspec.core.url_to_fs(location, **options)[0], archive)
        yield mount, mount.system._strip_protocol(first)
        with self._lock:
            idle.append(mount)

    def _archive(self, location: str) -> Info | None:
        """An archive's file system reads its index once, and would not see it change."""
        _, *rest = locations.links(location)
        if not rest:
            return None
        with self._mounted(rest[-1], inner=True) as (mount, path):
            return _info(mount.system, path, None)


def _fsspec() -> Any:
    try:
        return extras.require("fsspec", "fsspec", "Any other scheme")
    except ImportError as error:
        raise Failure(f"{locations.URL_RULE}. {error}") from None


def _info(system: Any, path: str, archive: Info | None) -> Info | None:
    """None for a folder."""
    system.invalidate_cache(path)
    system.invalidate_cache(posixpath.dirname(path))
    entry = system.info(path)
    if entry["type"] == "directory":
        return None
    size = None if entry.get("size") is None else int(entry["size"])
    marks = [f"{key}={entry[key]}" for key in sorted(entry) if _is_version(key, entry[key])]
    if archive is not None and archive.version is not None:
        marks.append(archive.version)
    version = hashlib.sha256(repr((size, marks)).encode()).hexdigest()[:32]
    return Info(size, version if marks else None)


def _is_version(key: str, value: Any) -> bool:
    return key.lower() in _VERSION_KEYS and value not in (None, "")


def _reader(system: Any, path: str, stack: contextlib.ExitStack) -> Callable[[int, int], bytes]:
    from fsspec.archive import AbstractArchiveFileSystem

    if not isinstance(system, AbstractArchiveFileSystem):
        return lambda start, stop: system.cat_file(path, start=start, end=stop)
    # Opened anew for each piece, a compressed member would be unpacked from its start each time.
    file = stack.enter_context(system.open(path, "rb"))

    def read(start: int, stop: int) -> bytes:
        file.seek(start)
        return bytes(file.read(stop - start))

    return read
