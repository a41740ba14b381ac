"""Datasets with a file for each sample, on any storage."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from aioloader.caching.keys import is_built_in
from aioloader.caching.origins import Origin, RemoteFiles, SampleFiles, versions_read
from aioloader.codecs import native
from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.context import ReadContext
from aioloader.runtime import blocking, loops
from aioloader.stages.readers import GetReader, Reader
from aioloader.storage import local, locations
from aioloader.storage.cache import DiskCache
from aioloader.storage.files import Files
from aioloader.storage.interface import Info
from aioloader.storage.options import Options
from aioloader.storage.router import Storage
from aioloader.storage.transport import Request

Index = TypeVar("Index")


class FileDataset(BlockingDataset, Generic[Index]):
    """A file for each sample. A subclass says how to index them, where each is, and what it makes.

    Local files are read on threads, many to a hop. Remote ones are fetched one by one on the
    background loop, so that a slow one holds up no other.
    """

    _light_seconds = 150e-6  # for a cached photo, beside busy workers

    def __init__(self, options: Options, cache: DiskCache | None, remote: bool) -> None:
        self._file_storage = Storage(options, cache)
        self._files_in_parts = Files(options, cache)
        """For samples that name their file, and are read later."""
        self._files_are_remote = remote
        self._index: Index | None = None
        self._file_scan = blocking.SharedWork[Index]()

    def __getstate__(self) -> dict[str, Any]:
        unconnected = copy.copy(self._file_storage)
        return {
            **vars(self),
            "_file_scan": blocking.SharedWork(),
            "_file_storage": unconnected,
            "_files_in_parts": copy.copy(self._files_in_parts),
        }

    async def _make_index(self, storage: Storage) -> Index:
        raise NotImplementedError

    def _location_of(self, index: int) -> str:
        raise NotImplementedError

    def _sample_from(self, index: int, data: bytes) -> Any:
        raise NotImplementedError

    def _description(self) -> object:
        """For a folder cache: what tells this dataset from others, and how it reads a file."""
        raise NotImplementedError

    def _parts_of(self, index: int) -> tuple[Sequence[str], str]:
        """For a folder cache: a sample's files, and text for whatever else it holds."""
        raise NotImplementedError

    def _has_versions(self) -> bool:
        return is_built_in(self)

    def _origin(self, vouched: bool) -> Origin:
        if not self._files_are_remote:
            return SampleFiles(self._description, len(self), self._parts_of)
        return RemoteFiles(self._description, len(self), self._parts_of, self._stat_remote, vouched)

    async def open(self) -> None:
        if self._index is None:
            await loops.run_on(blocking.io.loop, self._scan_files_once())

    async def close(self) -> None:
        if self._files_are_remote:
            await loops.run_on(loops.background.loop, self._file_storage.close())
            await self._files_in_parts.close()

    def _indexed(self) -> Index:
        return blocking.wait_for(self._scan_files_once()) if self._index is None else self._index

    async def _scan_files_once(self) -> Index:
        async def scan() -> Index:
            async with Storage(self._file_storage.options) as storage:
                return await self._make_index(storage)

        if self._index is None:
            self._index = await self._file_scan.result(scan)
        return self._index

    def _key_of_sample(self, index: int) -> str:
        location = self._location_of(index)
        return locations.shown_as_url(location) if self._files_are_remote else location

    def _own_reader(self, context: ReadContext) -> Reader:
        if self._files_are_remote:
            return GetReader(self._load_remote, remote=True)
        return super()._own_reader(context)

    def _load(self, index: int) -> Any:
        return self._sample_from(index, local.read_file(self._location_of(index)))

    def _has_a_file_each(self) -> bool:
        return True

    def _read_files(self, places: Sequence[str]) -> Sequence[bytes | None]:
        """None for each that must be left to `_load`, which says what is wrong with it."""
        return native.read_files([*places])

    def _load_many(self, indices: Sequence[int], abandoned: Callable[[], bool]) -> list[Any]:
        if not self._has_a_file_each():
            return super()._load_many(indices, abandoned)
        files = self._read_files([self._location_of(index) for index in indices])
        samples = []
        for index, data in zip(indices, files, strict=True):
            if data is None:
                samples += super()._load_many([index], abandoned)
                continue
            try:
                samples.append(self._sample_from(index, data))
            except Exception as error:
                samples.append(error)
        return samples

    async def _load_remote(self, index: int) -> Any:
        data = await loops.run_on(loops.background.loop, self._read_remote(index))
        return self._sample_from(index, data)

    async def _read_remote(self, index: int) -> bytes:
        return await self._read_location(self._location_of(index))

    async def _read_location(self, location: str) -> bytes:
        data, info = await self._file_storage.remote.fetch(Request(location))
        if (heard := versions_read.get()) is not None:
            heard[location] = info._replace(size=len(data))
        return data

    async def _stat_remote(self, location: str) -> Info:
        async def stat() -> Info:
            return await self._file_storage.remote.current(location)

        return await loops.run_on(loops.background.loop, stat())
