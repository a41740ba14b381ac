"""Zips as folders. The location of a member is that of its zip, a slash, and its path."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence

from aioloader.errors import AioloaderError
from aioloader.formats.layout import splits
from aioloader.formats.shared import sources
from aioloader.formats.zip.archive import Archive, Member
from aioloader.runtime.threads import shared_pool
from aioloader.storage import locations
from aioloader.storage.files import File, Files, Range
from aioloader.storage.router import Storage
from aioloader.storage.transport import ChangedError
from aioloader.storage.trees import ListedTree, Tree


def zips_at(files: Files, entry: str) -> list[str]:
    """The zips that an entry of a source names. It blocks."""
    if not sources.name_of(entry).endswith(".zip"):
        return []
    found = sources.expand(files, entry)
    return [] if files.call(lambda storage: sources.is_folder(storage, found[0])) else found


class Zips:
    """Those of one dataset."""

    def __init__(self) -> None:
        self._archives: dict[locations.Parts, Archive] = {}

    def __bool__(self) -> bool:
        return bool(self._archives)

    def add(
        self, file: File, classes: Collection[str], is_sample: Callable[[str], bool], alone: bool
    ) -> Tree:
        """A zip that holds one folder and nothing else is that folder, unless the folder is a
        class or a split. Of several zips, each may hold one class. It blocks."""
        archive = self._archives[locations.split(file.location)] = Archive(file)
        tree = ListedTree(file.location, paths := archive.paths())
        folders, loose = tree.top()
        if loose or len(folders) != 1 or (top := folders[0]) in classes:
            return tree
        inner, beside = tree.top(top)
        is_split = splits.named_in(top) and not any(map(splits.named_in, inner))
        if is_split or (not alone and any(map(is_sample, beside))):
            return tree
        inside = [path.removeprefix(f"{top}/") for path in paths if path != f"{top}/"]
        return ListedTree(locations.join(file.location, top), inside)

    def find(self, location: str) -> tuple[Archive, str] | None:
        """The zip that a location lies in, and its path there."""
        if not self._archives:
            return None
        parts, end = locations.split(location), 0
        path = parts.path if parts.scheme else parts.path.replace(os.sep, "/")
        while (end := path.find("/", end + 1)) > 0:
            if archive := self._archives.get(parts._replace(path=parts.path[:end])):
                return archive, parts._replace(path=path[end + 1 :]).plain_path
        return None

    def member(self, location: str) -> Member | None:
        found = self.find(location)
        return found and found[0].member(found[1])

    def file_of(self, location: str) -> str:
        """The file whose version stands for that of a location."""
        return found[0].file.location if (found := self.find(location)) else location


def read_members(members: Sequence[Member | None]) -> list[bytes | None]:
    """With one opening of each zip. None for each that fails. It blocks."""
    contents: list[bytes | None] = [None] * len(members)
    by_archive: dict[Archive, dict[int, Member]] = {}
    for place, member in enumerate(members):
        if member is not None:
            with contextlib.suppress(AioloaderError):
                member.check()
                by_archive.setdefault(member.archive, {})[place] = member
    for archive, some in by_archive.items():
        with contextlib.suppress(AioloaderError):
            pieces = archive.file.read_many([member.range for member in some.values()])
            for place, member in reversed(some.items()):
                contents[place] = member.unpack(pieces.pop())
    return contents


async def fetch_member(storage: Storage, member: Member) -> bytes:
    """With one request."""
    member.check()
    file, (start, stop) = member.archive.file, member.range
    stored = await storage.read(file.location, start, stop, file.version)
    if len(stored) != stop - start:  # a server without versions shows it only so
        raise ChangedError.at(file.location)
    return await shared_pool.run(member.unpack, stored)


class ZipFiles(Files):
    """It also opens the members of its `zips`, for the readers of cards and metadata."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.options, storage.cache)
        self.zips = Zips()

    def read_start(self, location: str, size: int) -> bytes:
        member = self.zips.member(location)
        return super().read_start(location, size) if member is None else member.read()[:size]

    def open(self, location: str, head_bytes: int = 0) -> File:
        if (member := self.zips.member(location)) is None:
            return super().open(location, head_bytes)
        return _Unpacked(location, member.read(), head_bytes)


class _Unpacked(File):
    remote = True  # so that no reader looks for it on disk

    def __init__(self, location: str, data: bytes, head_bytes: int) -> None:
        super().__init__(location, len(data), None)
        self._data, self.head = data, data[:head_bytes]

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        return [self._data[start:stop] for start, stop in ranges]

    def _chunks(self, start: int) -> Iterator[bytes]:
        for first in range(start, self.size, 2**18):
            yield self._data[first : first + 2**18]
