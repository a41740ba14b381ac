"""`Origin`: how a dataset tells the folder cache which version of which file a sample is from."""

import asyncio
import copy
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from aioloader.caching.keys import Identity
from aioloader.storage import local
from aioloader.storage.interface import Info

_TRANSPORT_OPTIONS = ("storage_options", "headers", "retries", "block_memory")
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000

versions_read: ContextVar[dict[str, Info] | None] = ContextVar("versions_read", default=None)
"""Where a dataset notes the versions of the remote files that it reads for a cache."""


class Origin(ABC):
    """Its calls block, and the dataset is open."""

    @abstractmethod
    def description(self) -> object:
        """What tells this dataset from others, and decides how its files are read."""

    @abstractmethod
    def files(self) -> Iterable[str]:
        """Every `Identity.file` that it has now."""

    @abstractmethod
    def identify(self, indices: Sequence[int]) -> list[Identity | None]:
        """As the files are at this moment. None for a sample whose version nothing tells."""


def options_of_samples(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that say only how the bytes are fetched, and may hold secrets."""
    return {name: value for name, value in options.items() if name not in _TRANSPORT_OPTIONS}


class ByIndex(Origin):
    """A dataset for which the user's key stands."""

    def __init__(self, kind: str, number: int, length: int) -> None:
        self._description, self._length = [kind, number], str(length)

    def description(self) -> object:
        return self._description

    def files(self) -> Iterable[str]:
        return [""]

    def identify(self, indices: Sequence[int]) -> list[Identity | None]:
        return [Identity("", self._length, index) for index in indices]


class SampleFiles(Origin):
    """Files of its own for each sample. `parts_of` gives them, and text for its label and so on."""

    def __init__(
        self,
        description: Callable[[], object],
        length: int,
        parts_of: Callable[[int], tuple[Sequence[str], str]],
    ) -> None:
        self._description, self._length, self._parts_of = description, length, parts_of

    def description(self) -> object:
        return self._description()

    def name(self, index: int) -> str:
        return _name(*self._parts_of(index))

    def files(self) -> Iterable[str]:
        return map(self.name, range(self._length))

    def identify(self, indices: Sequence[int]) -> list[Identity | None]:
        return [self._identify(*self._parts_of(index)) for index in indices]

    def _identify(self, paths: Sequence[str], rest: str) -> Identity | None:
        try:
            return Identity(_name(paths, rest), " ".join(map(local_version, paths)))
        except (OSError, ValueError):  # reading it will say what is wrong
            return None


class RemoteFiles(SampleFiles):
    """Its samples have the versions that the server was last `heard` to give."""

    def __init__(
        self,
        description: Callable[[], object],
        length: int,
        parts_of: Callable[[int], tuple[Sequence[str], str]],
        stat: Callable[[str], Awaitable[Info]],
        vouched: bool,
    ) -> None:
        super().__init__(description, length, parts_of)
        self._stat, self._vouched = stat, vouched
        self.heard: dict[str, Info] = {}

    def for_one_fetch(self) -> "RemoteFiles":
        """A copy that has heard nothing, and hears of what the running task reads from now on."""
        made = copy.copy(self)
        made.heard = {}
        versions_read.set(made.heard)
        return made

    async def ask(self, index: int) -> None:
        places = self._parts_of(index)[0]
        self.heard.update(zip(places, await asyncio.gather(*map(self._stat, places)), strict=True))

    def _identify(self, paths: Sequence[str], rest: str) -> Identity | None:
        infos = [self.heard[path] for path in paths if path in self.heard]
        known = all((i.version is not None or self._vouched) and not i.open_ended for i in infos)
        if len(infos) < len(paths) or not known:
            return None
        return Identity(_name(paths, rest), repr([(info.size, info.version) for info in infos]))


def _name(paths: Sequence[str], rest: str) -> str:
    return "\0".join((*paths, rest))


def local_version(path: str) -> str:
    """Another write within one tick of the file system's clock would leave the version as it is.
    So a file that is as new as that is read only once the tick is over."""
    status = os.stat(path)
    tick = _TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < tick:
        time.sleep((tick - age) / 1e9)
    return local.identity_from(status)
